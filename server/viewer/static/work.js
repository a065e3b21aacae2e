// Has the server work on a file: directly, or as a job if the file is large.

import { Problem, apiUrl, discard, jsonOf, patiently, pause, send } from "./api.js";
import { readView } from "./view.js";

const JOB_BYTES = 16 << 20;
const JOB_POINTS = 500_000;
const LOST_POLLS = 200; // A job outlives a restart of the server, so the page waits for one.
const STAGES = {
  wait: "Waiting for memory",
  read: "Reading",
  prepare: "Preparing",
  infer: "Labelling",
  write: "Writing",
};
export const ROUTES = {
  inspect: "v1/inspect",
  classification: "v1/classify",
  segmentation: "v1/segment",
};

export const isLarge = (file, points = 0) => file.size > JOB_BYTES || points > JOB_POINTS;

/** Gives the `view`, `timings` as pairs of a name and milliseconds, and whether it `wasJob`. */
export async function work(task, file, points, query, watch) {
  const [first, second] = isLarge(file, points) ? [asJob, directly] : [directly, asJob];
  const started = performance.now();
  const attempt = (way) => way(task, file, { ...query, output: "view" }, watch);
  // Only the server knows its limits, and whether it has a folder for jobs.
  const { body, timings, wasJob } = await attempt(first).catch((problem) => {
    const codes = first === asJob ? ["jobs_unavailable"] : ["too_large", "timeout"];
    if (!codes.includes(problem.code)) throw problem;
    return attempt(second).catch((other) => {
      throw other.code === "jobs_unavailable" ? problem : other;
    });
  });
  const view = await readView(body);
  watch.signal.throwIfAborted();
  return { view, wasJob, timings: [...timings, ["round trip", performance.now() - started]] };
}

async function directly(task, file, query, watch) {
  const onSent = () => watch.report(task === "inspect" ? STAGES.read : STAGES.infer);
  const post = () => send("POST", apiUrl(ROUTES[task], query), { file, onSent, ...watch });
  const { body, timing } = await patiently(post, watch);
  const stages = [...(timing ?? "").matchAll(/(\w+);dur=([\d.]+)/g)];
  const timings = stages.map(([, name, time]) => [name, Number(time)]);
  return { body, timings: timings.filter(([name]) => name !== "total"), wasJob: false };
}

async function asJob(task, file, query, watch) {
  let job = await patiently(() => submit(apiUrl("v1/jobs", { task, ...query }), file, watch), watch);
  const url = apiUrl(`v1/jobs/${job.id}`);
  const remove = () => discard(url);
  addEventListener("pagehide", remove);
  try {
    job = await follow(job, url, watch);
    if (job.state !== "done") {
      throw new Problem(job.error ?? { code: job.state, detail: "the job was cancelled" });
    }
    const { body } = await patiently(() => send("GET", `${url}/result`, watch), watch);
    const between = (start, end) => Date.parse(job[`${end}_at`]) - Date.parse(job[`${start}_at`]);
    const timings = { queue: between("created", "started"), job: between("started", "finished") };
    return { body, timings: Object.entries(timings), wasJob: true };
  } finally {
    // This cancels a job that is running, and frees the disk of one that is over.
    removeEventListener("pagehide", remove);
    remove();
  }
}

/** Once the file is all sent there may be a job, and cancelling has to wait for its id. */
async function submit(url, file, { signal, report }) {
  signal.throwIfAborted();
  const upload = new AbortController();
  const abort = () => upload.abort(signal.reason);
  signal.addEventListener("abort", abort);
  const onSent = () => signal.removeEventListener("abort", abort);
  return jsonOf(await send("POST", url, { file, report, onSent, signal: upload.signal }));
}

async function follow(job, url, { signal, report }) {
  let lost = 0;
  for (let wait = 0.1; ["queued", "running"].includes(job.state); wait = Math.min(1.3 * wait, 1)) {
    if (!lost) report(STAGES[job.stage] ?? "Queued", job.progress);
    await pause(wait, signal);
    try {
      job = await jsonOf(await send("GET", url, { signal }));
      lost = 0;
    } catch (problem) {
      const passing = problem.retryAfter || problem.code === "unreachable";
      if (!passing || ++lost > LOST_POLLS) throw problem;
      report(`Waiting: ${problem.message}`);
    }
  }
  return job;
}
