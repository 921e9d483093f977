// A workspace, now or as of a run: the tree beside the open file.

import { get } from "./api.js";
import { asOf } from "./as-of.js";
import { downloadButton } from "./controls.js";
import { afterDraw, h } from "./dom.js";
import { filePane } from "./file.js";
import { count, size } from "./format.js";
import { empty, href } from "./parts.js";
import { Tree } from "./tree.js";

export async function workspace(view, { route, threadId, runId }) {
  const tree = new Tree((path) => href(view.path, { path }));
  const chooser = threadId && asOf(view, threadId, runId);
  let versions, total;

  async function loadFiles() {
    const files = await listFiles(route, view.signal);
    tree.set(files);
    versions = new Map(files.map(({ path, version }) => [path, version]));
    total = `${count(files.length, "file")} · ${size(files.reduce((sum, file) => sum + file.sizeBytes, 0))}`;
  }
  const refresh = (mayHaveChanged) => Promise.all([mayHaveChanged && loadFiles(), chooser?.refresh()]);
  await loadFiles(); // The runs follow with the first refresh, as a long thread has many.

  view.onQuery = () => afterDraw(showFirstLine);
  function describe() {
    const { path } = view.query;
    return h("section",
      h("div.toolbar", h("p.muted", total),
        h("div.actions.as-of", chooser?.describe(),
          downloadButton("Download zip", `${route}/workspace/archive`, {}, `${runId ?? threadId}.zip`))),
      h("div.workspace", tree.describe(path),
        h("div.card.pane", path ? filePane(route, view.query, versions.get(path)) : invitation(versions.size))));
  }
  return { describe, refresh };
}

function showFirstLine() {
  const pane = document.querySelector(".pane");
  const top = pane?.getBoundingClientRect().top;
  if (top < 12 || top > innerHeight - 150) pane.scrollIntoView();
}

async function listFiles(route, signal) {
  const page = (offset) => get(`${route}/workspace/files`, { offset, limit: 1000 }, signal);
  const first = await page(0);
  const offsets = Array.from({ length: Math.ceil(first.total / 1000) - 1 }, (_, n) => (n + 1) * 1000);
  const files = [first, ...(await Promise.all(offsets.map(page)))].flatMap((each) => each.files);
  // A write between two pages can put a path in both.
  return [...new Map(files.map((file) => [file.path, file])).values()];
}

const invitation = (hasFiles) =>
  hasFiles
    ? empty("Choose a file", h("p", "Press ", h("kbd", "/"), " to find one by name, and the arrow keys to move in the tree."))
    : empty("No files yet", h("p", "Whatever a step writes appears here, with every version."));
