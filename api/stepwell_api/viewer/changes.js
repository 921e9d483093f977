// What a run changed: each file with its diff.

import { get } from "./api.js";
import { diff } from "./code.js";
import { batched, disclosure, fill, h } from "./dom.js";
import { count } from "./format.js";
import { coalesced, onChange } from "./live.js";
import { downloadButton, empty, href, problem } from "./parts.js";

const OPEN_AT_FIRST = 10;

export async function changes(view, route, onEvents) {
  const root = h("section");
  const draw = onChange(({ changes: found }) => {
    if (!found.length) {
      return fill(root, empty("This run has changed no files",
        h("p", h("a", { href: href(`${route}/files`) }, "See the files"), " as it found them.")));
    }
    fill(root,
      h("div.toolbar", h("p.muted", `${count(found.length, "file")} changed`),
        downloadButton("Download patch", `${route}/workspace/changes`, { format: "patch" }, "changes.patch")),
      batched(h("div.changes"), found, (each, n) => change(view, route, each, n < OPEN_AT_FIRST)));
  });
  const refresh = async () => draw(await get(`${route}/workspace/changes`, {}, view.signal));
  await refresh();
  const refreshSoon = coalesced(view, refresh, 1000);
  onEvents((events) => events.some(({ type }) => type.startsWith("artifact.")) && refreshSoon());
  return root;
}

function change(view, route, { path, status, fromVersion, toVersion }, open) {
  const summary = [
    h("span.kind", { "data-kind": status }, status),
    h("span.mono.path", path),
    h("span.muted.number", fromVersion ? `v${fromVersion} → v${toVersion}` : `v${toVersion}`),
  ];
  const content = () => {
    const body = h("div");
    const link = h("p.aside", h("a", { href: href(`${route}/files`, { path, version: toVersion }) }, "Open the file"));
    diff(route, { path, fromVersion, toVersion }, view.signal)
      .catch(problem)
      .then((shown) => fill(body, shown, link));
    return body;
  };
  return disclosure(".card.change", summary, content, open);
}
