// The list of models, each of which says why if it cannot take the file.

import { find, make } from "./dom.js";

const TASKS = { classification: "classifies", segmentation: "segments" };

export function showModels(models, verdicts, chosen, onChoose) {
  const focused = document.activeElement.closest("#models button")?.value;
  const buttons = models.map(({ name, task, description }) => {
    const refusal = verdicts.find((verdict) => verdict.name === name)?.detail;
    const state = { ariaDisabled: Boolean(refusal), ariaPressed: !refusal && name === chosen };
    return make(
      "button",
      { value: name, onclick: () => refusal || onChoose(name), ...state },
      make("strong", {}, name),
      make("small", {}, TASKS[task]),
      make("small", { className: "about" }, refusal ?? description),
    );
  });
  find("#models").replaceChildren(...buttons.map((button) => make("li", {}, button)));
  buttons.find((button) => button.value === focused)?.focus();
}
