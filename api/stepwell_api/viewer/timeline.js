// A run as a line of steps, a page at a time.

import { absent, get, ofRun, ofThread } from "./api.js";
import { afterDraw, h, keyed } from "./dom.js";
import { between, count } from "./format.js";
import { icon } from "./icons.js";
import { LiveText } from "./live-text.js";
import { stepLogs } from "./logs.js";
import { attachmentList, facts, fileChip, href, longText, segments, value } from "./parts.js";
import { disclosure, recall, reveal } from "./place.js";
import { stepRow } from "./step.js";
import { Steps } from "./steps.js";
import { WorkflowSteps } from "./workflow-steps.js";

const PAGE = 100;
const pageOf = (number) => Math.ceil(number / PAGE);

export async function timeline(view, { runId, threadId, kind }) {
  const route = ofRun(runId);
  const liveText = new LiveText();
  const request = await get(`${route}/request`, {}, view.signal);
  const steps = kind === "workflow" ? new WorkflowSteps() : new Steps(request.script ?? []);
  let attached;
  async function refresh(mayHaveChanged) {
    if (!mayHaveChanged) return;
    const events = await get(`${route}/events`, { after: steps.sequence, position: steps.position, content: false }, view.signal);
    for (const event of events) steps.apply(event);
    liveText.follow(["queued", "running"].includes(steps.state) ? runId : null, steps);
    if (request.attachments?.length && threadId && steps.startedAt) attached ??= await attachedVersions(threadId, runId, view.signal);
  }
  await refresh(true);

  view.onShown = () => {
    const number = parseInt(view.query.step);
    if (!number) return scrollTo(0, 0);
    const element = [...document.querySelectorAll(`.step[data-number="${number}"] summary`)].at(-1);
    element?.scrollIntoView({ block: "center" });
    element?.focus({ preventScroll: true });
  };
  let isNewQuery = true;
  view.onQuery = () => {
    isNewQuery = true;
    afterDraw(view.onShown);
  };

  const logsOf = ({ number, state, setbacks, endedAt }) => () =>
    !!number && state !== "pending" && !view.access.threadId && stepLogs(route, `${runId}:${number}`, `${state} ${setbacks.length} ${endedAt}`);

  function describe(run) {
    // A resumed turn of the model has no event until it ends.
    const isClaimed = steps.state === "queued" && run.status === "running";
    const actual = (step) =>
      ({ ...step, state: isClaimed && step.state === "queued" ? "running" : step.state, wasWatched: liveText.wasWatched(step.id) });
    const list = steps.withDrafts(liveText.drafts);
    const writing = list.find((step) => step.draft);
    if (writing) revealOnce(writing);
    const { show, page: asked } = view.query;
    const target = view.query.step && steps.placeOf(parseInt(view.query.step));
    if (isNewQuery && target) reveal(`step ${target}`);
    isNewQuery = false;
    const shown = show ? list.filter((step) => step.error || step.setbacks.length) : list;
    const last = Math.max(pageOf(shown.length), 1);
    // A run that has not completed opens where it has got to. The page then never turns by itself.
    const opening = recall("timeline", { page: steps.state === "completed" ? 1 : pageOf(steps.reached) }).page;
    const page = Math.max(1, Math.min(parseInt(asked) || pageOf(target) || (show ? 1 : opening), last));
    return h("section",
      h("div.toolbar", h("p.muted", summary(steps), progress(steps, route, show ? null : page)), filter(route, show)),
      h("div.card.timeline",
        request.message && page === 1 && messageRow(request, runId, attached),
        kind === "workflow" && page === 1 && Object.keys(request.arguments ?? {}).length > 0 &&
          row("message", "workflow", "Arguments", value(request.arguments)),
        shown.slice((page - 1) * PAGE, page * PAGE).map((step) => keyed(step.place, stepRow(actual(step), route, track(step, steps), logsOf(step)))),
        show && !shown.length && row("completed", "completed", "No step has failed or been retried"),
        page === last && !isClaimed && !writing && lastRow(steps, kind, !!request.outputSchema)),
      last > 1 && pager(view, page, last));
  }
  return { describe, refresh, timeoutSeconds: request.timeoutSeconds, source: () => liveText.source(), hasChildren: () => steps.list.some((step) => step.childIds) };
}

/** A request has only the paths. The versions are chosen as the run starts, and kept with its message. */
async function attachedVersions(threadId, runId, signal) {
  const conversation = await get(`${ofThread(threadId)}/messages`, {}, signal).catch(absent);
  return conversation?.messages.find((each) => each.runId === runId)?.attachments ?? [];
}

/** A reply opens as it begins. If the reader then closes it, it stays closed. */
function revealOnce({ place }) {
  const state = recall(`step ${place}`);
  if (!state.wasRevealed) Object.assign(state, { open: true, wasRevealed: true });
}

function messageRow({ message, attachments, model, maxTurns, maxTokens, outputSchema }, runId, attached) {
  const limits = [maxTurns && count(maxTurns, "turn"), maxTokens && count(maxTokens, "token")].filter(Boolean).join(", ");
  return row("message", "message", "Message", h("p.prose", longText(message)),
    attached ? attachmentList(attached, runId)
      : attachments?.length > 0 && h("div.attachments", [attachments].flat().map((path) => fileChip({ path: `${path}` }, ofRun(runId)))),
    (model || limits || null) && facts([model && ["Model", h("code", model)], limits ? ["At most", limits] : null]),
    outputSchema && disclosure("output schema", ".schema", "Output schema", () => value(outputSchema)));
}

function track(step, { startedAt, lastAt, state }) {
  const until = state === "running" ? null : lastAt;
  const share = (from, to) => `${((100 * between(from, to)) / Math.max(between(startedAt, until), 1) || 0).toFixed(1)}%`;
  return { "--from": share(startedAt, step.startedAt), "--span": share(step.startedAt, step.endedAt ?? until) };
}

const row = (state, symbol, title, ...body) =>
  h("div.step", { "data-state": state }, h("span.marker", icon(symbol)), h("div.note", h("strong", title), body));

/** A failure is in the run's heading, and a step that is under way shows what the run is doing. */
function lastRow({ list, reached, state, outcome }, kind, isStructured) {
  if (state === "queued") return row(state, state, "Waiting", h("p.muted", "For a worker, or for its turn."));
  if (state === "running") return kind === "model" && !["running", "waiting"].includes(list[reached - 1]?.state) && row(state, state, "Waiting for the model");
  if (state === "cancelled") return row(state, state, "Cancelled", h("p.muted", "The steps that had ended are kept."));
  if (state === "completed") {
    return row(state, state, "Output", kind === "model" && !isStructured ? h("p.prose", longText(outcome.output ?? "")) : value(outcome.output));
  }
}

function summary({ list }) {
  const files = list.reduce((total, step) => total + step.files.length, 0);
  return `${count(list.findLast((step) => step.number)?.number ?? 0, "step")} · ${count(files, "file change")}`;
}

/** A link to the step that an unfinished run has reached, if that is on another page. */
function progress({ list, state, reached }, route, page) {
  if (state === "completed" || state === "failed" || !page || !reached || pageOf(reached) === page) return null;
  const step = list[reached - 1].number;
  return [" · ", h("a", { href: href(route, step ? { step } : { page: pageOf(reached) }) }, step ? `reached step ${step}` : "see its latest wait")];
}

const filter = (route, show) =>
  segments("Steps", [["All steps", href(route), !show], ["Errors and retries", href(route, { show: "errors" }), !!show]]);

function pager({ path, query: { show } }, page, last) {
  const link = (text, to) => to >= 1 && to <= last && to !== page && h("a.button", { href: href(path, { show, page: to }) }, text);
  return h("nav.pager", { "aria-label": "Pages" },
    link("First", 1), link("← Earlier", page - 1), h("span.muted", `Page ${page} of ${last}`), link("Later →", page + 1), link("Last", last));
}
