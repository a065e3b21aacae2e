// The ways to choose a file: the dialog, a drop, or an example.

import { find } from "./dom.js";

export function onFileChosen(openFile, openExample) {
  const input = find("#file");
  find("#open").onclick = () => input.click();
  input.onchange = () => {
    if (input.files.length) openFile(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };

  const highlight = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", () => highlight(false));
  addEventListener("drop", (event) => {
    highlight(false);
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    openFile(event.dataTransfer.files[0]);
  });

  for (const button of find("#examples").querySelectorAll("button")) {
    button.onclick = () => openExample(button.dataset.file, button.dataset.model);
  }
}
