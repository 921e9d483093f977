// The list of runs: of the whole store, or of one thread.

import { get, ofRun, ofThread } from "./api.js";
import { fill, h } from "./dom.js";
import { brief } from "./format.js";
import { RUN_CHANGES, onChange, watch } from "./live.js";
import { elapsed, empty, href, segments, status, tags, when } from "./parts.js";
import { PAGE, filterForm, pager, table } from "./tables.js";

const STATUSES = ["", "queued", "running", "completed", "failed", "cancelled"];

export async function runsView(view) {
  view.title("Runs");
  view.root.append(h("header.heading", h("h1", "Runs")), await runList(view));
}

export async function runList(view, ownThread) {
  const { query } = view;
  const threadId = ownThread ?? query.threadId;
  const wanted = { status: query.status, threadId, cursor: query.cursor, limit: PAGE };
  const [, key, text] = query.metadata?.match(/^\s*(.*?)\s*=\s*(.*?)\s*$/) ?? [];
  if (key) wanted[`metadata.${key}`] = text;

  const results = h("div");
  const draw = onChange(({ runs, nextCursor }) =>
    fill(results, runs.length ? runTable(runs, !ownThread) : nothing(view, ownThread), pager(view, nextCursor)));
  const refresh = async () => draw(await get("runs", wanted, view.signal));
  try {
    await refresh();
    watch(view, { types: RUN_CHANGES, threadId }, refresh);
  } catch (error) {
    if (error.code !== "thread.not_found" || ownThread) throw error;
    draw({ runs: [] });
  }
  return h("section", filters(view, ownThread), results);
}

function filters(view, ownThread) {
  const link = (name) => [
    name || "all",
    href(view.path, { ...view.query, status: name, cursor: null }),
    name === (view.query.status ?? ""),
  ];
  return h("div.toolbar", segments("Status", STATUSES.map(link)),
    filterForm(view, [
      !ownThread && { name: "threadId", placeholder: "Thread ID" },
      { name: "metadata", placeholder: "Metadata: key=value", pattern: ".+=.+", title: "key=value" },
    ]));
}

function runTable(runs, withThread) {
  const row = (run) =>
    h("tr",
      h("td.state", status(run.status)),
      h("td.id", h("a.mono.row-link", { href: href(ofRun(run.runId)) }, run.runId)),
      withThread && h("td.thread",
        run.threadId ? h("a", { href: href(ofThread(run.threadId)) }, run.threadId) : h("span.muted", "–")),
      h("td.wide", tags(run.metadata, 2),
        run.error ? h("span.bad", brief(run.error.message)) : h("span.muted", brief(run.output))),
      h("td.end.took", elapsed(run.startedAt, run.endedAt)),
      h("td.end.muted", when(run.createdAt)));
  const columns = { state: "Status", id: "Run", thread: withThread && "Thread", wide: "Outcome" };
  return table({ ...columns, "end.took": "Duration", end: "Created" }, runs.map(row));
}

function nothing(view, threadId) {
  if (Object.keys(view.query).length) {
    return empty("No runs match", h("p", h("a", { href: href(view.path) }, "Clear the filters"), " to see them all."));
  }
  const script = [{ type: "artifact.write", files: [{ path: "hello.md", content: "Hello" }] }];
  const body = JSON.stringify({ threadId, script }).replaceAll("'", "\\u0027");
  return empty("No runs yet", h("p", "Submit one, and it appears here as it happens."),
    h("pre", `curl ${new URL("v1/runs", location.href)} \\\n  --json '${body}'`));
}
