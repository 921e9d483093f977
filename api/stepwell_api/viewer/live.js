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
export const USAGE_CHANGES = ["model.response", "conversation.compacted"];

/** A source for `watch`: the events of these types, or all, in one thread or the whole store. */
export const feed = (types, threadId) => ["events/stream", { after: "latest", types: types?.join(), threadId }];

/**
 * Calls `refresh(hasNews)` after events and on each connection, one call at a time with a `rest`
 * between, and then redraws. `hasNews(runId)` tells whether that run may have changed. `source()`
 * gives the stream's route and query, and perhaps a `LiveText` to tell of its frames. It is asked
 * again after each refresh. The result is a function that asks for a refresh.
 */
export function watch(view, source, refresh, rest = 400) {
  let [news, isBusy, following, hangUp] = [null, false, null, null];
  const name = ([route, query]) => `${route} ${query.types}`;

  async function onNews(runIds) {
    news ??= new Set();
    for (const id of runIds) news.add(id);
    if (isBusy) return;
    isBusy = true;
    while (news && !view.signal.aborted) {
      const [known, began] = [news, performance.now()];
      news = null;
      await refresh((id) => known.has(id) || known.has(ANY)).catch(view.fail);
      redraw();
      if (name(source()) !== following) hangUp.abort();
      // A view that is slow to read is read less often.
      await pause(Math.max(rest, Math.min(2 * (performance.now() - began), 1000)));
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
      const [route, query, liveText] = source();
      const { chunks } = await request(route, { content: false, ...query }, { signal });
      recovered();
      onNews([ANY]);
      await whileLive(async () => {
        for await (const { isDelta, data } of framesIn(chunks)) {
          if (!isDelta) liveText?.onEvent(data);
          // A reply that begins may be the only sign that a resumed run has found a worker.
          if (!isDelta || liveText.onDelta(data)) onNews([data.runId ?? ANY]);
        }
      });
      // The stream has ended. Another source is taken up at once, or its first text would be missed.
      await Promise.race([pause(300), new Promise((changed) => signal.addEventListener("abort", changed))]);
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      hangUp.abort();
    }
  }

  repeat(view, () => persist(view.signal, listen), 0);
  return () => onNews([ANY]);
}

const ANY = Symbol("any run");

async function* framesIn(chunks) {
  const decoder = new TextDecoder();
  let [rest, isDelta] = ["", false];
  for await (const chunk of chunks) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: ")) yield { isDelta, data: JSON.parse(line.slice(6)) };
      else if (!line || line.startsWith("event: ")) isDelta = line === "event: delta";
    }
  }
}

/** For what changes with no event. */
export function keepAsking(view, refresh) {
  pause(2000).then(() => repeat(view, refresh, 2000));
  whileLive(() => new Promise((left) => (view.signal.aborted ? left() : view.signal.addEventListener("abort", left))));
}

/** Does `work` again and again while the view is in sight. A refusal ends the view. */
async function repeat(view, work, rest) {
  for (; !view.signal.aborted; await pause(rest)) {
    if (document.hidden) await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
    await work().catch(view.fail);
    redraw();
  }
}
