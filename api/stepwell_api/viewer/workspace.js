// A workspace, now or as of a run: the tree beside the open file.

import { get, ofRun, ofThread } from "./api.js";
import { fill, h } from "./dom.js";
import { filePane } from "./file.js";
import { ago, count, size } from "./format.js";
import { coalesced, onChange, watch } from "./live.js";
import { downloadButton, empty, href, problem, select } from "./parts.js";
import { Tree } from "./tree.js";

export async function workspace(view, { route, threadId, runId, onEvents }) {
  const [pane, total] = [h("div.card.pane"), h("p.muted")];
  const tree = new Tree((path) => href(view.path, { path }));
  let files = [];
  let showing = new AbortController();

  const open = onChange(async ([query]) => {
    showing.abort();
    showing = new AbortController();
    const signal = AbortSignal.any([view.signal, showing.signal]);
    const content = query.path
      ? await filePane(route, query, signal).catch((error) => unreadable(error, view))
      : invitation(files);
    if (!signal.aborted) fill(pane, content);
  });
  const show = () => {
    const { path } = view.query;
    tree.select(path);
    open([view.query, path ? files.find((file) => file.path === path)?.version : files.length > 0]);
  };
  const draw = onChange((found) => {
    tree.show((files = found));
    total.textContent = `${count(files.length, "file")} · ${size(files.reduce((sum, file) => sum + file.sizeBytes, 0))}`;
    show();
  });
  const refresh = async () => draw(await listFiles(route, view.signal));
  const [asOf] = await Promise.all([threadId && runChooser(view, threadId, runId), refresh()]);

  view.onQuery = show;
  if (runId) {
    const refreshSoon = coalesced(view, refresh, 1000);
    onEvents((events) => events.some(({ type }) => /^artifact\.|^run\.started/.test(type)) && refreshSoon());
  } else {
    watch(view, { threadId, types: ["artifact.file.written", "artifact.file.deleted", "workspace.deleted"] }, refresh, 1000);
  }
  const archive = downloadButton("Download zip", `${route}/workspace/archive`, {}, `${runId ?? threadId}.zip`);
  return h("section", h("div.toolbar", total, h("div.actions", asOf, archive)), h("div.workspace", tree.element, pane));
}

async function listFiles(route, signal) {
  const page = (offset) => get(`${route}/workspace/files`, { offset, limit: 1000 }, signal);
  const first = await page(0);
  const offsets = Array.from({ length: Math.ceil(first.total / 1000) - 1 }, (_, n) => (n + 1) * 1000);
  return [first, ...(await Promise.all(offsets.map(page)))].flatMap(({ files }) => files);
}

/** Offers the latest runs. Any older one has its files on its own page. */
async function runChooser(view, threadId, runId) {
  const { runs } = await get("runs", { threadId, limit: 100 }, view.signal);
  const options = [["", "Now"], ...runs.map((run) => [run.runId, `…${run.runId.slice(-8)} · ${ago(run.createdAt)}`])];
  if (runId && !runs.some((run) => run.runId === runId)) options.push([runId, "This run"]);
  return select("As of", options, runId ?? "", (id) => {
    location.hash = href(`${id ? ofRun(id) : ofThread(threadId)}/files`, { path: view.query.path });
  });
}

const invitation = (files) =>
  files.length
    ? empty("Choose a file", h("p", "Press ", h("kbd", "/"), " to find one by name, and the arrow keys to move in the tree."))
    : empty("No files yet", h("p", "Whatever a step writes appears here, with every version."));

function unreadable(error, view) {
  if (error.status === 401) view.fail(error);
  return empty("This file cannot be shown", problem(error), h("p", "Choose another from the tree."));
}
