// What a run changed: each file with its diff.

import { get } from "./api.js";
import { downloadButton, loaded } from "./controls.js";
import { loadDiff } from "./diff.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { empty, href } from "./parts.js";
import { batched, disclosure } from "./place.js";

const OPEN_AT_FIRST = 10;

export async function changes(view, route) {
  let found;
  const opened = new Set();
  async function refresh(mayHaveChanged) {
    if (mayHaveChanged) found = (await get(`${route}/workspace/changes`, {}, view.signal)).changes;
    for (const { path } of found.slice(0, OPEN_AT_FIRST)) if (opened.size < OPEN_AT_FIRST) opened.add(path);
  }
  await refresh(true);

  function describe() {
    if (!found.length) {
      return empty("This run has changed no files", h("p", h("a", { href: href(`${route}/files`) }, "See the files"), " as it found them."));
    }
    return h("section",
      h("div.toolbar", h("p.muted", `${count(found.length, "file")} changed`),
        downloadButton("Download patch", `${route}/workspace/changes`, { format: "patch" }, "changes.patch")),
      h("div.changes", batched("changes", found, (each) => change(route, each, opened.has(each.path)), { key: ({ path }) => path })));
  }
  return { describe, refresh };
}

function change(route, { path, status, fromVersion, toVersion }, openAtFirst) {
  const summary = [
    h("span.kind", { "data-kind": status }, status),
    h("span.mono.path", path),
    h("span.muted.number", fromVersion ? `v${fromVersion} → v${toVersion}` : `v${toVersion}`),
  ];
  const content = () => [
    loaded(toVersion, (signal) => loadDiff(route, { path, fromVersion, toVersion }, signal), (describe) => describe()),
    h("p.aside", h("a", { href: href(`${route}/files`, { path, version: toVersion }) }, "Open the file")),
  ];
  return disclosure(`change ${path}`, ".card.change", summary, content, openAtFirst);
}
