// A run as a line of steps, a page at a time.

import { get, ofRun } from "./api.js";
import { fill, h } from "./dom.js";
import { between, count } from "./format.js";
import { icon } from "./icons.js";
import { coalesced, onChange } from "./live.js";
import { href, longText, problem, segments, value } from "./parts.js";
import { stepRow } from "./step.js";
import { Steps } from "./steps.js";

const PAGE = 100;

export async function timeline(view, run, onEvents) {
  const route = ofRun(run.runId);
  const request = await get(`${route}/request`, {}, view.signal);
  const steps = new Steps(request.script ?? []);
  const [bar, list, ending, pages] = [h("div.toolbar"), h("div"), h("div"), h("nav.pager", { "aria-label": "Pages" })];
  const drawList = stepList(list, route);
  const drawEnding = onChange(([state, outcome]) => fill(ending, lastRow(state, outcome, request)));
  const drawBar = onChange(([text, show]) => fill(bar, h("p.muted", text), filter(route, show)));
  const drawPages = onChange(([page, last]) => fill(pages, last > 1 && pager(view, page, last)));

  async function draw() {
    const { show, page: asked } = view.query;
    const shown = show ? steps.list.filter((step) => step.error || step.setbacks.length) : steps.list;
    const last = Math.ceil(shown.length / PAGE);
    // Unless a page is asked for, a run that has not completed opens where it has got to.
    const usual = show || run.status === "completed" ? 1 : Math.ceil(steps.reached / PAGE);
    const page = Math.max(1, Math.min(parseInt(asked) || usual, last));
    drawList(shown.slice((page - 1) * PAGE, page * PAGE), steps);
    if (show && !shown.length) fill(list, row("completed", "completed", "No step has failed or been retried"));
    drawEnding(needsLastRow(steps, request) ? [steps.state, steps.outcome] : []);
    drawBar([summary(steps), show]);
    drawPages([page, last, show]);
  }
  const drawSoon = coalesced(view, draw, 80);
  onEvents((events) => {
    for (const event of events) steps.apply(event);
    drawSoon();
  });
  const clock = setInterval(() => steps.state === "running" && drawSoon(), 1000);
  view.signal.addEventListener("abort", () => clearInterval(clock));
  view.onQuery = () => draw().then(() => scrollTo(0, 0));
  await draw();
  const prompt = request.message && row("message", "message", "Message", h("p.prose", longText(request.message)));
  return h("section", bar, h("div.card.timeline", prompt, list, ending), pages);
}

/** Redraws only the steps that have changed, so that what a reader has opened stays as it is. */
function stepList(list, route) {
  let rows = new Map();
  return (shown, { startedAt, lastAt, state }) => {
    const until = state === "running" ? null : lastAt;
    const before = rows;
    rows = new Map();
    const total = Math.max(between(startedAt, until), 1);
    for (const step of shown) {
      const old = before.get(step.number);
      const isCurrent = old?.revision === step.revision;
      const element = isCurrent ? old.element : stepRow(step, route, old?.element.dataset.chosen);
      const share = (from, to) => `${(100 * between(from, to)) / total || 0}%`;
      element.style.setProperty("--from", share(startedAt, step.startedAt));
      element.style.setProperty("--span", share(step.startedAt, step.endedAt ?? until));
      rows.set(step.number, { element, revision: step.revision });
    }
    const elements = [...rows.values()].map(({ element }) => element);
    if (elements.length !== list.children.length || elements.some((each) => !each.parentNode)) fill(list, elements);
  };
}

const row = (state, symbol, title, ...body) =>
  h("div.step", { "data-state": state }, h("span.marker", icon(symbol)), h("div.note", h("strong", title), body));

/** A step that is under way already shows what the run is doing. */
function needsLastRow({ list, reached, state, lastAt }, request) {
  if (!lastAt || list[reached - 1]?.state === "running") return false;
  return state !== "running" || !request.script;
}

function lastRow(state, { output, error } = {}, request) {
  if (state === "queued") return row(state, state, "Waiting", h("p.muted", "For a worker, or for an earlier run of its thread."));
  if (state === "running") return row(state, state, "Waiting for the model");
  if (state === "cancelled") return row(state, state, "Cancelled", h("p.muted", "The steps that had ended are kept."));
  if (state === "failed") {
    return row(state, state, "Run failed", problem(error), h("p.muted", "Mend the cause, then resume: it goes on from the failed step."));
  }
  if (state === "completed") {
    return row(state, state, "Output", request.script ? value(output) : h("p.prose", longText(output ?? "")));
  }
}

function summary({ list, usage }) {
  const sum = (key) => list.reduce((total, step) => total + step[key].length, 0);
  const tokens = usage.inputTokens + usage.outputTokens;
  const parts = [count(list.length, "step"), count(sum("files"), "file change")];
  if (tokens) parts.push(`${usage.inputTokens.toLocaleString()} tokens in, ${usage.outputTokens.toLocaleString()} out`);
  return parts.join(" · ");
}

const filter = (route, show) =>
  segments("Steps", [["All steps", href(route), !show], ["Errors and retries", href(route, { show: "errors" }), !!show]]);

function pager({ path, query }, page, last) {
  const link = (text, to) =>
    to >= 1 && to <= last && to !== page && h("a.button", { href: href(path, { ...query, page: to }) }, text);
  return [link("First", 1), link("← Earlier", page - 1), h("span.muted", `Page ${page} of ${last}`),
    link("Later →", page + 1), link("Last", last)];
}
