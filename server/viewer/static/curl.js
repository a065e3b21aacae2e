// Writes a request as commands for a POSIX shell.

import { apiKey, apiUrl } from "./api.js";
import { ROUTES } from "./work.js";

function quoted(word) {
  return /^[\w@%+=:./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** curl would read `;` and `,` in a name as its own syntax, and `-` as standard input. */
function formField(name) {
  const plain = /^\w[\w.-]*$/.test(name);
  return quoted(`file=@${plain ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`}`);
}

/** Without `savedAs`, the reply is printed. The key itself is never shown. */
export function curlCommand({ task, query, fileName, savedAs, wasJob }) {
  const curl = apiKey.get() ? 'curl -H "Authorization: Bearer $API_KEY"' : "curl";
  const output = savedAs ? ` \\\n  -o ${quoted(savedAs)}` : "";
  const upload = (path) => `-F ${formField(fileName)} \\\n  ${quoted(apiUrl(path, query))}`;
  if (!wasJob) return `${curl} ${upload(ROUTES[task])}${output}`;
  return [
    `id=$(${curl} ${upload("v1/jobs")} | jq -r .id)`,
    `job=${quoted(apiUrl("v1/jobs"))}/$id`,
    `while ${curl} -s "$job" | jq -r .state | grep -E 'queued|running'; do sleep 1; done`,
    `${curl} -f "$job/result"${output}`,
  ].join("\n");
}
