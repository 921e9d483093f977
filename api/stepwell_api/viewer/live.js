// Keeping a view up to date. An event only says that there is news; the view then reads what it
// shows, so it needs nothing special after a gap. This uses fetch, as EventSource cannot send a token.

import { request } from "./api.js";
import { pause, persist, whileLive } from "./connection.js";
import { redraw } from "./dom.js";

const RUN_EVENTS = ["queued", "started", "resumed", "cancelled", "completed", "failed"].map((s) => `run.${s}`);
export const RUN_CHANGES = [...RUN_EVENTS, "workspace.deleted"];
export const APPROVAL_CHANGES = ["approval.requested", "approval.decided", "workspace.deleted"];
/** For a view that also says what runs wait for. */
export const WAIT_CHANGES = [...RUN_CHANGES, "run.waiting", "step.retried", "signal.received", "approval.decided", "child.merged"];

/** A source for `watch`: the events of these types, or all, in one thread or the whole store. */
export const feed = (types, threadId) => ["events/stream", { after: "latest", types: types?.join(), threadId }];

/**
 * Calls `refresh(hasNews)` after events and on each connection, one call at a time with a `rest`
 * between, and then redraws. `hasNews(runId)` tells whether that run may have changed. `source()`
 * gives the stream's route and query, and is asked again after each refresh. The result is a
 * function that asks for a refresh.
 */
export function watch(view, source, refresh, rest = 400) {
  let [news, isBusy, following, hangUp] = [null, false, null, null];
  const name = ([route, query]) => `${route} ${query.types}`;

  async function onNews(runIds) {
    news ??= new Set();
    for (const id of runIds) news.add(id);
    if (isBusy) return;
    for (isBusy = true; news && !view.signal.aborted; await pause(rest)) {
      const known = news;
      news = null;
      await refresh((id) => known.has(id) || known.has(ANY)).catch(view.fail);
      redraw();
      if (name(source()) !== following) hangUp.abort();
    }
    isBusy = false;
  }

  async function listen(recovered) {
    hangUp = new AbortController();
    const signal = AbortSignal.any([view.signal, hangUp.signal]);
    // A browser has six connections to a host for all its tabs, so a hidden tab gives its own back.
    document.addEventListener("visibilitychange", () => hangUp.abort(), { signal });
    try {
      following = name(source());
      const [route, query] = source();
      const { chunks } = await request(route, { content: false, ...query }, { signal });
      recovered();
      onNews([ANY]);
      await whileLive(async () => {
        for await (const events of eventsIn(chunks)) onNews(events.map((event) => event.runId ?? ANY));
      });
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      hangUp.abort();
    }
  }

  repeat(view, () => persist(view.signal, listen), 300);
  return () => onNews([ANY]);
}

const ANY = Symbol("any run");

async function* eventsIn(chunks) {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of chunks) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop();
    const events = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
    if (events.length) yield events;
  }
}

/** Does `work` again and again while the view is in sight. A refusal ends the view. */
export async function repeat(view, work, rest) {
  for (; !view.signal.aborted; await pause(rest)) {
    if (document.hidden) await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
    await work().catch(view.fail);
    redraw();
  }
}
