// Runs one activity at a time, and shows its progress and its failure.

import { find } from "./dom.js";

let current = null;

find("#cancel").onclick = () => cancel();
find("#dismiss").onclick = () => showProblem(null);

function cancel() {
  current?.abort();
  current = null;
  find("#progress").hidden = true;
}

export function showProblem(problem) {
  find("#problem").hidden = !problem;
  find("#problem-detail").textContent = problem?.message ?? "";
  const request = problem?.requestId && `request ${problem.requestId}`;
  find("#problem-code").textContent = [problem?.code, request].filter(Boolean).join(" · ");
  if (problem?.code === "unauthorized") {
    find("#key-form").hidden = false;
    find("#key").select();
  }
}

function showProgress(text, share) {
  // A screen reader would repeat even the same words.
  if (find("#progress-text").textContent !== text) find("#progress-text").textContent = text;
  if (Number.isFinite(share)) find("progress").value = share;
  else find("progress").removeAttribute("value");
  find("#progress").hidden = false;
}

/** Cancels what was running, and calls `activity({signal, report})`. */
export async function begin(activity) {
  cancel();
  showProblem(null);
  const own = (current = new AbortController());
  const report = (text, share) => current === own && showProgress(text, share);
  try {
    await activity({ signal: own.signal, report });
  } catch (problem) {
    if (current === own) showProblem(problem);
  }
  if (current === own) cancel();
}
