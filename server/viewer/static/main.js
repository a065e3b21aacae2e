// Leads from a file and a model to a result.

import { apiKey, apiUrl, jsonOf, send } from "./api.js";
import { curlCommand } from "./curl.js";
import { count, find } from "./dom.js";
import { showLegend } from "./legend.js";
import { showModels } from "./models.js";
import { onFileChosen } from "./picker.js";
import { clearResult, showResult } from "./result.js";
import { hideClasses, showView } from "./stage.js";
import { begin } from "./status.js";
import { isLarge, work } from "./work.js";

const READING_OPTIONS = ["up", "units", "columns"];
const KEPT_FORMATS = ["las", "laz", "npz"]; // The others come back as PLY.

let models = [];
let chosen = null; // a model's name
let file = null;
let inspected = null; // the file's view before any model has seen it

function options() {
  const entries = [...new FormData(find("#options"))].map(([name, value]) => [name, value.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

function listModels() {
  showModels(models, inspected?.reply.models ?? [], chosen, (name) => {
    chosen = name;
    listModels();
    begin(advance);
  });
}

function forgetInspection() {
  inspected = null;
  find("#file-facts").textContent = "";
  clearResult();
  showView(null);
  listModels();
}

function setFile(another) {
  file = another;
  find("#file-name").textContent = file.name;
  if (isLarge(file)) chosen = null; // Long work starts only when it is asked for.
  forgetInspection();
}

/** Does whatever the present choices allow. Models are listed each time, since they can change. */
async function advance(watch) {
  ({ models } = await jsonOf(await send("GET", apiUrl("v1/models"), { signal: watch.signal })));
  find("#key-form").hidden = true;
  listModels();
  if (!file) return;
  if (!inspected) await inspect(watch);
  const model = models.find(({ name }) => name === chosen);
  if (model && inspected.reply.models.every(({ name, usable }) => usable || name !== chosen)) {
    await predict(model, watch);
  }
}

async function inspect(watch) {
  const query = Object.entries(options()).filter(([name]) => READING_OPTIONS.includes(name));
  inspected = (await work("inspect", file, 0, Object.fromEntries(query), watch)).view;
  const { format, points, faces } = inspected.reply;
  const facts = [format.toUpperCase(), `${count(points)} points`, faces && `${count(faces)} faces`];
  find("#file-facts").textContent = facts.filter(Boolean).join(" · ");
  showView(inspected, points);
  listModels();
}

async function predict({ name, task }, watch) {
  const { format, points, faces } = inspected.reply;
  const { output = KEPT_FORMATS.includes(format) ? format : "ply", ...rest } = options();
  const query = { model: name, ...rest };
  clearResult();
  showView(inspected, points);
  const { view, timings, wasJob } = await work(task, file, points, { ...query, attach: output }, watch);

  const rows = view.reply.on === "faces" ? faces : points;
  const savedAs = `${file.name.replace(/(\.copc)?\.\w+(\.gz)?$/i, "")}.labelled.${output}`;
  // A class is all in the JSON reply, while labels are wanted in the file.
  const wanted = task === "segmentation" ? { query: { ...query, output }, savedAs } : { query };
  showView(view, rows);
  showLegend(view.reply, rows, hideClasses);
  showResult(view, timings, savedAs, curlCommand({ task, fileName: file.name, wasJob, ...wanted }));
}

onFileChosen(
  (dropped) => {
    setFile(dropped);
    begin(advance);
  },
  (name, model) =>
    begin(async (watch) => {
      const { body } = await send("GET", apiUrl(`static/${name}`), { signal: watch.signal });
      if (!models.length || models.some((served) => served.name === model)) chosen = model;
      setFile(new File([body], name));
      await advance(watch);
    }),
);

find("#options").onsubmit = (event) => event.preventDefault();
find("#options").onchange = ({ target }) => {
  if (file && READING_OPTIONS.includes(target.name)) forgetInspection();
  begin(advance);
};

find("#key-form").onsubmit = (event) => {
  event.preventDefault();
  apiKey.set(find("#key").value.trim());
  begin(advance);
};

begin(advance);
