// The panel of a result: its notes, download, timings and curl command.

import { find, make } from "./dom.js";

find("#copy").onclick = async () => {
  getSelection().selectAllChildren(find("#curl"));
  // The clipboard needs HTTPS or localhost. Elsewhere the text is left selected.
  await navigator.clipboard?.writeText(find("#curl").textContent);
};

function duration(milliseconds) {
  if (milliseconds >= 1000) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`;
}

export function clearResult() {
  URL.revokeObjectURL(find("#download").href);
  find("#result").hidden = true;
  find("#no-result").hidden = false;
}

export function showResult({ reply, file }, timings, savedAs, command) {
  find("#result-model").textContent = reply.model;
  find("#notes").replaceChildren(...reply.notes.map((note) => make("li", {}, note)));
  Object.assign(find("#download"), {
    href: URL.createObjectURL(new Blob([file], { type: "application/octet-stream" })),
    download: savedAs,
    textContent: `Download ${savedAs}`,
  });
  find("#timings").replaceChildren(
    ...timings.flatMap(([name, time]) => [make("dt", {}, name), make("dd", {}, duration(time))]),
  );
  find("#curl").textContent = command;
  find("#no-result").hidden = true;
  find("#result").hidden = false;
}
