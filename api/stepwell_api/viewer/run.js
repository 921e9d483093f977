// One run: its state and controls, above its timeline, children, changes or files.

import { get, ofRun, ofSchedule, ofThread, post } from "./api.js";
import { changes } from "./changes.js";
import { children } from "./children.js";
import { pause } from "./connection.js";
import { SECOND_CLICK, confirmedButton, showError } from "./controls.js";
import { component, h, redraw } from "./dom.js";
import { duration, hasTokens, stepNumber, tokens } from "./format.js";
import { RUN_CHANGES, USAGE_CHANGES, WAIT_CHANGES, feed, watch } from "./live.js";
import { lastTraceback } from "./logs.js";
import { childrenNote, crumb, elapsed, facts, href, metadataFact, problem, tabs, when } from "./parts.js";
import { tenantFact } from "./tenant.js";
import { laterRun } from "./thread-runs.js";
import { timeline } from "./timeline.js";
import { runStatus, waitNotice } from "./waiting.js";
import { workspace } from "./workspace.js";

const CANCEL = {
  label: "Cancel run",
  question: "Cancel this run?",
  detail: "The steps that have ended are kept. A cancelled run cannot be resumed.",
  yes: "Cancel it for good",
  no: "Keep it",
};

/** What wakes a workflow, and what its children add to its usage meanwhile. */
const WAKINGS = [...WAIT_CHANGES, ...USAGE_CHANGES, "tool.call", "child.started", "approval.requested"];

export async function runView(view, id, tab = "timeline") {
  const route = ofRun(id);
  let run, later, parent;
  async function load() {
    const found = await get(route, {}, view.signal);
    if (found.status === "failed" && found.threadId) later ??= await laterRun(found, view.signal);
    if (found.parentId && (!parent || found.status === "failed")) parent = await get(ofRun(found.parentId), {}, view.signal);
    run = found;
  }
  await load();

  // Each gives `describe(run)`, and `refresh(mayHaveChanged)`.
  const content = {
    timeline: () => timeline(view, run),
    children: () => children(view, id),
    changes: () => changes(view, route),
    files: () => workspace(view, { route, threadId: run.threadId, runId: id }),
  };
  const section = await content[tab]();

  function idlesWithChildren() {
    const type = run.waitingFor?.type;
    return type === "children" || (type && type !== "retry" && section.hasChildren?.());
  }

  // One stream at a time, as a browser has few connections. A run that has ended can still be
  // resumed, overtaken or deleted.
  function source() {
    const { threadId: scope } = view.access;
    if (tab === "children" && !scope) return feed([...WAIT_CHANGES, ...USAGE_CHANGES]);
    if (idlesWithChildren() && !scope) return feed(WAKINGS);
    const withText = !run.endedAt && (run.startedAt || !run.threadId) && section.source?.();
    if (withText) return withText;
    if (run.threadId) return feed(run.endedAt && RUN_CHANGES, run.threadId);
    if (run.endedAt) return feed(parent && run.error ? RUN_CHANGES : ["run.resumed", "workspace.deleted"], scope);
    return [`${route}/events/stream`, {}];
  }
  async function refresh(hasNews) {
    const wasQueued = run.status === "queued"; // It shows its thread's present files.
    if (hasNews(id) || run.status === "failed" || wasQueued || tab === "children" || idlesWithChildren()) await load();
    await section.refresh(hasNews(id) || wasQueued);
  }
  const ask = watch(view, source, refresh, tab === "timeline" ? 150 : 700);

  const link = (name) => [name, href(name === "timeline" ? route : `${route}/${name}`), name === tab];
  const names = Object.keys(content).filter((name) => name !== "children" || run.kind === "workflow");
  view.title(run.name ?? id);
  return () => [
    heading(view, run, later, parent, section.timeoutSeconds),
    tabs("Run", names.map(link)),
    tab === "children" && childrenNote(view, ask),
    section.describe(run),
  ];
}

const heading = (view, run, later, parent, timeoutSeconds) =>
  h("header.heading",
    crumb(view, "Runs", href("runs"), parent && h("a", { href: href(`${ofRun(parent.runId)}/children`) }, parent.name)),
    h("div.title", h("h1.mono", run.name ?? run.runId), runStatus(run), view.access.mayWrite && steering(run, !later && !hasGoneOn(parent))),
    facts([
      ["Kind", run.kind],
      run.name && ["Run", h("code", run.runId)],
      parent && ["Parent", h("a", { href: href(ofRun(parent.runId)) }, parent.name)],
      run.threadId && ["Thread", h("a", { href: href(ofThread(run.threadId)) }, run.threadId)],
      tenantFact(view, run, "runs"),
      run.scheduleId && ["Schedule", view.access.threadId ? run.scheduleId : h("a", { href: href(ofSchedule(run.scheduleId)) }, run.scheduleId)],
      ["Created", when(run.createdAt)],
      ["Duration", elapsed(run.startedAt, run.endedAt)],
      timeoutSeconds && ["Timeout", duration(timeoutSeconds * 1000)],
      hasTokens(run.usage) && ["Tokens", h("span.tokens", tokens(run.usage))],
      ["Priority", run.priority],
      metadataFact(run),
    ]),
    waitNotice(run, view.access),
    run.error && failure(view, run, later, parent));

const hasGoneOn = (parent) => parent?.status === "completed" || parent?.status === "cancelled";

/** Its button stays as it is for a moment after use, so that a second click meets no other. */
const steering = component(() => {
  let busy = null;
  return (run, mayResume) => {
    const steer = (verb, label) => async () => {
      if (busy) return;
      busy = label;
      await post(`${ofRun(run.runId)}/${verb}`).catch(showError);
      await pause(SECOND_CLICK);
      busy = null;
      redraw();
    };
    return h("div.steering",
      busy ? h("button", { "aria-busy": "true" }, busy) : [
        !run.endedAt && confirmedButton(CANCEL, steer("cancel", "Cancelling…")),
        run.status === "failed" && mayResume && h("button.primary", { onclick: steer("resume", "Resuming…") }, "Resume run"),
      ]);
  };
});

function failure(view, run, later, parent) {
  const { runId, error } = run;
  const step = error.stepId && stepNumber(error.stepId);
  const url = href(ofRun(runId), { step });
  // Following a link to the present URL is no navigation.
  const onclick = () => location.hash === url && view.onQuery();
  return h("div.failure", problem(error, 400),
    h("p.muted", step && [h("a", { href: url, onclick }, `Failed at step ${step}`), ". "],
      later ? ["It cannot be resumed, as ", h("a", { href: href(ofRun(later.runId)) }, "a later run"), " of its thread has started."]
        : hasGoneOn(parent) ? "It cannot be resumed, as its parent has ended."
        : view.access.mayWrite && "Mend the cause, then resume: it goes on from there."),
    step && !view.access.threadId && lastTraceback(ofRun(runId), run));
}
