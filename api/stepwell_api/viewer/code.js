// Text with line numbers, and diffs.

import { get, request } from "./api.js";
import { batched, h } from "./dom.js";
import { longText } from "./parts.js";
import { picture } from "./picture.js";

const line = (kind, numbers, text) =>
  h(`div.line${kind}`, numbers.map((n) => h("span.gutter", { "data-n": n })), h("span.text", longText(text.replace(/\r$/, ""))));

const block = (selector, lines, draw) => batched(h(`div.code${selector}`), lines, draw, { size: 1000 });

export function numbered(text) {
  if (!text) return h("p.aside", "This file is empty.");
  return block("", text.replace(/\n$/, "").split("\n"), (each, index) => line("", [index + 1], each));
}

const NO_DIFF = {
  "artifact.diff_unsupported_media_type": "This file is not text, so it has no diff.",
  "artifact.diff_too_large": "This file is too large to diff. Download both versions to compare them.",
};

export async function diff(route, query, signal) {
  try {
    const lines = diffLines((await get(`${route}/workspace/diffs`, query, signal)).diff);
    if (!lines.length) return h("p.aside", "The two versions have the same text.");
    return block(".diff", lines, (each) => line(...each));
  } catch (error) {
    if (!NO_DIFF[error.code]) throw error;
    return (await pictures(route, query, signal)) ?? h("p.aside", NO_DIFF[error.code]);
  }
}

/** The two versions side by side, if they are images. */
async function pictures(route, { path, fromVersion, toVersion }, signal) {
  const side = async (version) => {
    const response = await request(`${route}/workspace/exports`, { path, version }, { signal });
    const figure = await picture(await response.arrayBuffer(), response.headers.get("content-type"), path);
    figure?.lastChild.prepend(h("strong", `v${version}`), " · ");
    return figure;
  };
  // Version 0 and a deletion have no bytes.
  const absent = (error) => (error.status === 404 ? null : Promise.reject(error));
  const sides = await Promise.all([fromVersion, toVersion].filter(Number).map((each) => side(each).catch(absent)));
  return sides.some(Boolean) ? h("div.pictures", sides) : null;
}

function diffLines(patch) {
  const lines = [];
  let before, after;
  for (const text of patch.split("\n")) {
    const hunk = text.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (before === undefined || !text) continue;
    if (text[0] === "+") lines.push([".added", [null, after++], text.slice(1)]);
    else if (text[0] === "-") lines.push([".removed", [before++, null], text.slice(1)]);
    else if (text[0] === " ") lines.push(["", [before++, after++], text.slice(1)]);
    else lines.push([".hunk", [null, null], text]);
  }
  return lines;
}
