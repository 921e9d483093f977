// One run: its state and controls, above its timeline, changes or files.

import { get, ofRun, ofThread, post } from "./api.js";
import { changes } from "./changes.js";
import { fill, h } from "./dom.js";
import { coalesced, onChange, persist, stream } from "./live.js";
import { action, elapsed, facts, href, status, tabs, tags, when } from "./parts.js";
import { timeline } from "./timeline.js";
import { workspace } from "./workspace.js";

export async function runView(view, id, tab = "timeline") {
  const route = ofRun(id);
  const header = h("header.heading");
  let run;
  const draw = onChange(() => fill(header, heading(run, steer)));
  const refresh = async () => draw((run = await get(route, {}, view.signal)));
  const steer = (verb) => post(`${route}/${verb}`).then(refresh);
  await refresh();

  const listeners = [];
  const onEvents = (listener) => listeners.push(listener);
  const content = {
    timeline: () => timeline(view, run, onEvents),
    changes: () => changes(view, route, onEvents),
    files: () => workspace(view, { route, threadId: run.threadId, runId: id, onEvents }),
  };
  const link = (name) => [name, href(name === "timeline" ? route : `${route}/${name}`), name === tab];
  view.title(id);
  view.root.append(header, tabs("Run", Object.keys(content).map(link)), await content[tab]());

  const refreshSoon = coalesced(view, refresh, 100);
  onEvents((events) => events.some(({ type }) => type.startsWith("run.")) && refreshSoon());
  if (tab === "timeline" || !isFinal(run.status)) follow(view, route, listeners);
}

/** A failed run can be resumed, here or elsewhere, so it is still followed. */
const isFinal = (state) => state === "completed" || state === "cancelled";

function follow(view, route, listeners) {
  let last = { sequence: 0, type: "" };
  persist(view, async () => {
    await stream(`${route}/events/stream`, { after: last.sequence }, view.signal, (events) => {
      last = events.at(-1) ?? last;
      if (events.length) for (const listener of listeners) listener(events);
    });
    return isFinal(last.type.replace("run.", ""));
  });
}

function heading(run, steer) {
  return [
    h("p.crumbs", h("a", { href: "#/runs" }, "Runs")),
    h("div.title", h("h1.mono", run.runId), status(run.status),
      !run.endedAt && action(".danger", "Cancel run", () => steer("cancel")),
      run.status === "failed" && action(".primary", "Resume run", () => steer("resume"))),
    facts([
      run.threadId && ["Thread", h("a", { href: href(ofThread(run.threadId)) }, run.threadId)],
      ["Created", when(run.createdAt)],
      ["Duration", elapsed(run.startedAt, run.endedAt)],
      ["Priority", run.priority],
      Object.keys(run.metadata ?? {}).length && ["Metadata", tags(run.metadata, 12)],
    ]),
  ];
}
