// One request to the server. Its URLs are relative, so that any path prefix works.

const KEY = `pointserve key ${location.pathname}`;

export const apiKey = {
  get: () => sessionStorage.getItem(KEY),
  set: (key) => sessionStorage.setItem(KEY, key),
};

/** A refusal, in the server's words where it gave any. */
export class Problem extends Error {
  constructor({ code, detail, request_id }, retryAfter) {
    super(detail);
    Object.assign(this, { code, requestId: request_id, retryAfter });
  }
}

export function apiUrl(path, query = {}) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(query);
  url.username = url.password = "";
  return url.href;
}

function headers() {
  return apiKey.get() ? { Authorization: `Bearer ${apiKey.get()}` } : {};
}

/**
 * Gives the reply's `body` as a Blob, and its `timing` header. `report(text, share)` is told of
 * progress. It is XMLHttpRequest because fetch says nothing of an upload's progress.
 */
export function send(method, url, { file, signal, report = () => {}, onSent } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "blob";
    for (const pair of Object.entries(headers())) request.setRequestHeader(...pair);
    request.upload.onprogress = (event) => report("Uploading", event.loaded / event.total);
    request.upload.onload = onSent;
    request.onprogress = (event) => report("Fetching the result", event.loaded / event.total);
    request.onabort = () => reject(signal.reason);
    request.onerror = () => {
      const detail = `the server cannot be reached${file ? ", or the file cannot be read" : ""}`;
      reject(new Problem({ code: "unreachable", detail }));
    };
    request.onload = async () => {
      if (request.status >= 300) return reject(await problemOf(request));
      resolve({ body: request.response, timing: request.getResponseHeader("Server-Timing") });
    };
    const abort = () => request.abort();
    signal?.addEventListener("abort", abort);
    request.onloadend = () => signal?.removeEventListener("abort", abort);
    const form = file && new FormData();
    form?.append("file", file);
    request.send(form);
  });
}

async function problemOf(request) {
  if (request.getResponseHeader("Content-Type") === "application/problem+json") {
    const retryAfter = Number(request.getResponseHeader("Retry-After"));
    return new Problem(await jsonOf({ body: request.response }), retryAfter);
  }
  const detail = `the reply was ${request.status} ${request.statusText}, perhaps from a proxy`;
  return new Problem({ code: request.status > 501 ? "unreachable" : "unknown", detail });
}

export const jsonOf = async (reply) => JSON.parse(await reply.body.text());

/** A DELETE that outlives the page, and whose failure leaves the server to clear up. */
export function discard(url) {
  fetch(url, { method: "DELETE", headers: headers(), keepalive: true }).catch(() => {});
}

export async function pause(seconds, signal) {
  await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
  signal.throwIfAborted();
}

/** Tries again for as long as the server says to, as it does while it is busy or warming up. */
export async function patiently(attempt, { signal, report }) {
  for (let tries = 1; ; tries++) {
    try {
      return await attempt();
    } catch (problem) {
      if (!problem.retryAfter) throw problem;
      report(`Waiting: ${problem.message}`);
      await pause(Math.max(problem.retryAfter, Math.min(tries, 10)), signal);
    }
  }
}
