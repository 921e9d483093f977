// The list of schedules, and the page of one.

import { absent, get, getText, ofRun, ofSchedule, put } from "./api.js";
import { now, pause } from "./connection.js";
import { SECOND_CLICK, showError } from "./controls.js";
import { component, h, redraw } from "./dom.js";
import { brief, dateTime } from "./format.js";
import { icon } from "./icons.js";
import { keepAsking } from "./live.js";
import { crumb, empty, facts, href, problem, remaining, value, when } from "./parts.js";
import { disclosure } from "./place.js";
import { latestRuns } from "./runs.js";
import { Listing, PAGE } from "./tables.js";
import { filteredHeading, tenantFact, tenantTag } from "./tenant.js";
import { runStatus } from "./waiting.js";

const COLUMNS = { state: "Status", id: "Schedule", wide: "When", next: "Next run", last: "Last run", action: "Actions" };

export async function schedulesView(view) {
  const { query: { tenant, cursor }, signal } = view;
  const listing = new Listing(view, (schedule) => schedule.id);
  let lastRuns = new Map();
  async function refresh() {
    const { schedules, nextCursor } = await get("schedules", { tenant, cursor, limit: PAGE }, signal);
    // A failed run can be resumed, but the other endings are final.
    const known = (id) => ["completed", "cancelled"].includes(lastRuns.get(id)?.status) && lastRuns.get(id);
    const lastRun = async ({ lastRunId: id }) => [id, id && (known(id) || (await get(ofRun(id), {}, signal).catch(absent)))];
    lastRuns = new Map(await Promise.all(schedules.map(lastRun)));
    listing.set(schedules, nextCursor);
  }
  await refresh();
  keepAsking(view, refresh);
  const row = (schedule) => {
    const run = lastRuns.get(schedule.lastRunId);
    return h("tr",
      h("td.state", state(schedule)),
      h("td.id", h("a.row-link", { href: href(ofSchedule(schedule.id)), title: schedule.id }, schedule.id)),
      h("td.wide", tenantTag(view, schedule), timing(schedule), schedule.problem && h("p.bad", brief(schedule.problem.message))),
      h("td.next", { "data-label": "Next" }, next(schedule)),
      h("td.last", { "data-label": "Last" }, run ? h("a", { href: href(ofRun(run.runId)) }, runStatus(run), " ", when(run.createdAt)) : h("span.muted", "–")),
      view.access.mayWrite && h("td.action", pauseButton(schedule, refresh)));
  };
  view.title("Schedules");
  return () => [
    filteredHeading(view, "Schedules"),
    h("div.schedules", listing.describe({ ...COLUMNS, action: view.access.mayWrite && COLUMNS.action }, row, () => nothing(view))),
  ];
}

export async function scheduleView(view, id) {
  const runs = latestRuns(view, id);
  let schedule;
  async function refresh() {
    [schedule] = await Promise.all([get(ofSchedule(id), {}, view.signal), runs.refresh(() => true)]);
  }
  await refresh();
  keepAsking(view, refresh);
  view.title(id);
  return () => [
    h("header.heading", crumb(view, "Schedules", href("schedules")),
      h("div.title", h("h1", id), state(schedule), view.access.mayWrite && h("div.steering", pauseButton(schedule, refresh))),
      facts([
        ["When", timing(schedule)],
        ["Next run", schedule.nextAt ? [dateTime(schedule.nextAt), ", ", next(schedule)] : "–"],
        ["Last due", schedule.lastAt ? when(schedule.lastAt) : "–"],
        ["If the last run is unfinished", schedule.overlap],
        tenantFact(view, schedule, "schedules"),
      ]),
      schedule.problem && h("div.failure", problem(schedule.problem, 400)),
      disclosure("request", ".request", "The run that it submits", () => value(schedule.run))),
    h("div.toolbar.subheading", h("h2", "Latest runs"), h("a", { href: href("runs", { scheduleId: id, tenant: null }) }, "All its runs")),
    runs.describe(),
  ];
}

function state({ paused, nextAt }) {
  const [text, look, symbol] = paused ? ["paused", "waiting", "waiting"] : nextAt ? ["active", "running", "queued"] : ["ended", "ended", "cancelled"];
  return h("span.status", { "data-state": look }, icon(symbol), text);
}

const timing = ({ cron, at, timezone }) => (cron ? [h("code", cron), " ", h("span.muted", timezone)] : `Once, ${dateTime(at)}`);

const next = ({ nextAt }) => (!nextAt ? h("span.muted", "–") : Date.parse(nextAt) > now() ? ["in ", remaining(nextAt)] : "due");

/** It stays as it is for a moment after use, so that a second click does not undo the first. */
const pauseButton = component(() => {
  let busy = null;
  return ({ id, paused, nextAt }, refresh) => {
    async function onclick() {
      if (busy) return;
      busy = paused ? "Resuming…" : "Pausing…";
      await Promise.all([setPaused(id, !paused).then(refresh).catch(showError), pause(SECOND_CLICK)]);
      busy = null;
      redraw();
    }
    return h("span", (busy || paused || nextAt) && h("button", { onclick, "aria-busy": busy && "true" }, busy ?? (paused ? "Resume" : "Pause")));
  };
});

/** A `PUT` replaces the whole schedule, so it is read afresh, with each number as it is written. */
async function setPaused(id, paused) {
  const text = await getText(ofSchedule(id));
  const exact = (_, each, context) => (typeof each === "number" && JSON.rawJSON ? JSON.rawJSON(context.source) : each);
  const { cron, at, timezone, run, overlap } = JSON.parse(text, exact);
  await put(ofSchedule(id), JSON.stringify({ ...(cron ? { cron } : { at }), timezone, run, overlap, paused }));
}

const nothing = ({ path, query }) =>
  query.tenant || query.cursor
    ? empty("No schedules match", h("p", h("a", { href: href(path, { tenant: null }) }, "Clear the filter"), " to see them all."))
    : empty("No schedules yet", h("p", "A schedule submits a run at set times. ", h("code", "PUT /v1/schedules/<id>"), " makes one."));
