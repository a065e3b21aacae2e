// The 3D view with its toolbar.

import { Camera } from "./camera.js";
import { steer } from "./controls.js";
import { count, find } from "./dom.js";
import { Frames } from "./frames.js";
import { UNLABELLED } from "./legend.js";
import { RAMP } from "./shaders.js";

const canvas = find("canvas");
const camera = new Camera(canvas);
const look = { mode: "plain", palette: [UNLABELLED], hidden: [], pointSize: 1 };
const frames = Frames.start(canvas, camera, look);
const modes = [...find("#modes").elements];
let shown = null;

if (!frames) {
  find("#welcome").append("This browser has no WebGL2, so files are labelled but not drawn.");
}
find("#ramp span").style.background = `linear-gradient(to right, ${RAMP})`;
steer(canvas, camera, pointUnder, () => frames?.redraw());

find("#modes").onchange = ({ target }) => setMode(target.value);
find("#reset").onclick = () => {
  camera.reset();
  frames.redraw();
};
find("#size").oninput = ({ target }) => {
  look.pointSize = 2 ** target.value;
  frames.redraw();
};

function setMode(mode) {
  look.mode = mode;
  for (const input of modes) input.checked = input.value === mode;
  find("#ramp").hidden = mode !== "confidence";
  frames.redraw();
}

/** Draws a view, or nothing. `rows` is how many of them the whole file has. */
export function showView(view, rows) {
  if (!frames || view === shown) return;
  // The same file keeps the camera where the user left it.
  const isSame = shown && view && shown.figure.up === view.figure.up;
  if (view) camera.frame(view.figure, isSame);
  shown = view;
  canvas.hidden = find("#toolbar").hidden = find("#captions").hidden = !view;
  find("#welcome").hidden = Boolean(view);
  look.palette = [UNLABELLED, ...(view?.labels ? view.reply.colors : [])];
  look.hidden = [];
  frames.show(view);
  if (!view) return;

  const drawn = count(view.points.length / 3);
  find("#thinned").textContent = view.figure.thinned
    ? `Thinned for display only: ${drawn} points of ${count(rows)}`
    : "";
  find("#sizing").hidden = Boolean(view.triangles);
  for (const input of modes) input.disabled = !(input.value === "own" ? view.colors : view.labels);
  setMode(view.labels ? "label" : view.colors ? "own" : "plain");
}

export function hideClasses(ids) {
  look.hidden = ids;
  frames?.redraw();
}

function pointUnder(x, y) {
  const { points, labels, figure } = shown;
  const hidden = new Set(labels && figure.on === "points" ? look.hidden : []);
  return camera.pick(points, x, y, (row) => !hidden.has(labels?.[row]));
}
