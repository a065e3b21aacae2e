// The classes of a result: counts that hide and show them, or the likeliest as bars.

import { count, find, make } from "./dom.js";

export const UNLABELLED = "#808080";

/** `onHide(ids)` is given the hidden class ids, where -1 stands for rows with no label. */
export function showLegend(reply, rows, onHide) {
  const isClassification = reply.task === "classification";
  const entries = isClassification ? likeliest(reply) : counted(reply, rows);
  find("#headline").textContent = isClassification ? reply.label : `${count(rows)} ${reply.on}`;
  find("#legend").replaceChildren(...entries.map((entry) => line(entry, !isClassification)));

  const boxes = [...find("#legend").querySelectorAll("input")];
  const update = () => {
    const hidden = boxes.filter((box) => !box.checked).map((box) => Number(box.value));
    find("#show-all").hidden = !hidden.length;
    onHide(hidden);
  };
  find("#legend").onchange = update;
  find("#show-all").onclick = () => {
    for (const box of boxes) box.checked = true;
    boxes[0].focus();
    update();
  };
  update();
}

function likeliest({ top, colors }) {
  return top.map(({ label, class_id, probability }) => ({
    name: label,
    color: colors[class_id],
    value: `${(100 * probability).toFixed(1)}%`,
    share: probability,
  }));
}

function counted({ classes, colors, counts }, rows) {
  const byName = new Map(Object.entries(counts)); // A class may be called "constructor".
  const entries = classes.map((name, id) => [name, id, colors[id], byName.get(name) ?? 0]);
  const labelled = entries.reduce((sum, entry) => sum + entry[3], 0);
  return [...entries, ["no label", -1, UNLABELLED, rows - labelled]]
    .filter((entry) => entry[3])
    .map(([name, id, color, own]) => ({ name, id, color, value: count(own), share: own / rows }));
}

function line({ name, id, color, value, share }, canHide) {
  const box = { type: "checkbox", checked: true, value: id };
  const row = make(
    canHide ? "label" : "div",
    {},
    make(canHide ? "input" : "span", { className: "swatch", ...(canHide && box) }),
    make("span", { className: "name" }, make("bdi", {}, name)),
    make("span", { className: "value" }, value),
    make("span", { className: "bar" }),
  );
  row.style.setProperty("--color", color);
  row.style.setProperty("--share", `${100 * share}%`);
  return make("li", {}, row);
}
