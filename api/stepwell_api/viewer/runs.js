// The list of runs: of the whole store, of one thread, or the latest few.

import { absent, get, ofRun, ofSchedule, ofThread } from "./api.js";
import { h } from "./dom.js";
import { brief, briefValue } from "./format.js";
import { WAIT_CHANGES, feed, watch } from "./live.js";
import { elapsed, empty, href, segments, select, tags, when } from "./parts.js";
import { Listing, PAGE, SIFTED_PAGE, filterForm, metadataFilter } from "./tables.js";
import { filteredHeading, tenantTag } from "./tenant.js";
import { kindLabel, runStatus, waitText } from "./waiting.js";

const STATUSES = ["", "queued", "running", "completed", "failed", "cancelled"];
const KINDS = ["script", "model", "workflow"];
const WAITS = ["approval", "signal", "children", "sleep", "retry", "limit", "thread"];
const COLUMNS = { state: "Status", id: "Run", what: "Kind", thread: "Thread", wide: "Outcome", "end.took": "Duration", end: "Created" };
const LATEST = 8;

export async function runsView(view) {
  view.title("Runs");
  const list = await runList(view);
  return () => [filteredHeading(view, "Runs"), list()];
}

export async function runList(view, ownThread) {
  const { query, signal } = view;
  const threadId = ownThread ?? query.threadId;
  const listing = new Listing(view, (run) => run.runId);

  async function refresh(hasNews) {
    const { runs, nextCursor } = await load(ownThread ? { ...query, tenant: null } : query, threadId, signal);
    listing.set(runs, nextCursor);
    await updateLeftBehind(listing, hasNews, signal);
  }
  try {
    await refresh(() => false);
    watch(view, () => feed(WAIT_CHANGES, threadId), refresh, query.find ? 2000 : 400);
  } catch (error) {
    if (error.code !== "thread.not_found" || ownThread) throw error;
    listing.set([]);
  }
  const columns = { ...COLUMNS, thread: !ownThread && COLUMNS.thread };
  return () =>
    h("section", filters(view, ownThread),
      listing.describe(columns, (run) => row(run, !ownThread, !ownThread && view), (more) => nothing(view, ownThread, more)));
}

/** Those of a schedule, or else of the view's tenant or the whole store. The caller refreshes them. */
export function latestRuns(view, scheduleId) {
  const listing = new Listing(view, (run) => run.runId);
  const wanted = scheduleId ? { scheduleId } : { tenant: view.query.tenant, parentId: "none" };
  async function refresh(hasNews) {
    listing.set((await get("runs", { ...wanted, limit: LATEST }, view.signal)).runs);
    await updateLeftBehind(listing, hasNews, view.signal);
  }
  const none = () => (scheduleId ? empty("It has no runs") : nothing({ ...view, query: wanted.tenant ? wanted : {} }));
  return { refresh, describe: () => listing.describe(COLUMNS, (run) => row(run, true, !scheduleId && view), none) };
}

async function updateLeftBehind(listing, hasNews, signal) {
  const stale = listing.leftBehind.filter(({ runId }) => hasNews(runId));
  const found = await Promise.all(stale.map(({ runId }) => get(ofRun(runId), {}, signal).catch(absent)));
  if (stale.length) listing.update(found.filter(Boolean));
}

/** `find` is a run's ID, part of one, or a step's. A whole ID is found however old its run is, and a child's too. */
async function load({ find, status, kind, waitingFor, children, metadata, tenant, scheduleId, cursor }, threadId, signal) {
  const id = find?.toLowerCase().replace(/^…|:\d+$/g, "");
  const exact = id?.startsWith("run_") && (await get(ofRun(id), {}, signal).catch(absent));
  if (exact) return { runs: !tenant || exact.tenant === tenant ? [exact] : [] };
  const parentId = children || id || threadId ? null : "none";
  const wanted = { status, kind, waitingFor, parentId, threadId, tenant, scheduleId, cursor, limit: id ? SIFTED_PAGE : PAGE, ...metadataFilter(metadata) };
  const page = await get("runs", wanted, signal);
  return { ...page, runs: page.runs.filter((run) => run.runId.includes(id ?? "")) };
}

export function statusFilter(view) {
  const link = (name) => [
    name || "all",
    href(view.path, { ...view.query, status: name, cursor: null }),
    name === (view.query.status ?? ""),
  ];
  return segments("Status", STATUSES.map(link));
}

function filters(view, ownThread) {
  const choice = (label, name, usual, others) =>
    select(label, [["", usual], ...others.map((each) => [each, each])], view.query[name] ?? "",
      (chosen) => (location.hash = href(view.path, { ...view.query, [name]: chosen, cursor: null })));
  return [
    h("div.toolbar", statusFilter(view),
      filterForm(view, [
        { name: "find", placeholder: "Run ID" },
        !ownThread && { name: "threadId", placeholder: "Thread ID" },
        { name: "metadata", placeholder: "Metadata: key=value", pattern: ".+=.+", title: "key=value" },
      ])),
    h("div.toolbar.choices", choice("Kind", "kind", "any", KINDS), choice("Waiting for", "waitingFor", "–", WAITS),
      !ownThread && choice("Children", "children", "hidden", ["shown"]),
      view.query.scheduleId && h("p.field", "Schedule", h("a", { href: href(ofSchedule(view.query.scheduleId)) }, view.query.scheduleId),
        h("a.muted", { href: href(view.path, { ...view.query, scheduleId: null, cursor: null }) }, "Clear"))),
  ];
}

/** On one line: why it failed, what it waits for, or what it gave. */
export const outcome = (run) =>
  run.error ? h("span.bad", brief(run.error.message)) : waitText(run) ?? h("span.muted", briefValue(run.output));

/** With `view`, it shows the tenant, as a link that narrows that view. */
const row = (run, withThread, view) =>
  h("tr",
    h("td.state", runStatus(run)),
    h("td.id", h("a.mono.row-link", { href: href(ofRun(run.runId)) }, run.runId)),
    h("td.what", kindLabel(run)),
    withThread && h("td.thread",
      run.threadId ? h("a", { href: href(ofThread(run.threadId)), title: run.threadId }, run.threadId) : h("span.muted", "–")),
    h("td.wide", view && tenantTag(view, run), tags(run.metadata, 2), outcome(run)),
    h("td.end.took", elapsed(run.startedAt, run.endedAt)),
    h("td.end.muted", when(run.createdAt)));

function nothing({ path, query, access }, threadId, more) {
  if (more) return empty("No match among these runs", h("p", "Go on to the older ones to search further."));
  if (Object.keys(query).some((name) => name !== "tenant" || !threadId)) {
    return empty("No runs match", h("p", h("a", { href: href(path, { tenant: null }) }, "Clear the filters"), " to see them all."));
  }
  if (!access.mayWrite) return empty("No runs yet", h("p", "They appear here as they happen."));
  const script = [{ type: "artifact.write", files: [{ path: "hello.md", content: "Hello" }] }];
  const body = JSON.stringify({ threadId, script }).replaceAll("'", "\\u0027");
  return empty("No runs yet", h("p", "Submit one, and it appears here as it happens."),
    h("pre", `curl ${new URL("v1/runs", location.href)} \\\n  --json '${body}'`));
}
