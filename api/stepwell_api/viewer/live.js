// Following the server's event streams. This uses fetch, as EventSource cannot send a token.

import { ApiError, parse, request } from "./api.js";

const RUN_EVENTS = ["queued", "started", "resumed", "cancelled", "completed", "failed"].map((s) => `run.${s}`);
export const RUN_CHANGES = [...RUN_EVENTS, "workspace.deleted"];

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function showConnection(state) {
  const badge = document.getElementById("connection");
  badge.className = state.toLowerCase();
  if (badge.textContent !== state) badge.textContent = state;
}

const visibilityChange = () =>
  new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));

/** Calls `attempt` until it gives true or the view is left. Only a refusal ends it with an error. */
export async function persist(view, attempt, interval = 1000) {
  let wasAway = false;
  while (!view.signal.aborted) {
    try {
      if (document.hidden) await visibilityChange();
      const isDone = view.signal.aborted || (await attempt());
      if (wasAway) showConnection("Live");
      if (isDone) return;
      wasAway = false;
    } catch (error) {
      if (error instanceof ApiError && error.status >= 400 && error.status < 500) return view.fail(error);
      wasAway = error.name !== "AbortError";
      if (wasAway) showConnection("Reconnecting");
    }
    await pause(interval);
  }
}

/** Gives `onEvents` an empty list on connecting, then each batch. Ends when the stream does. */
export async function stream(route, query, signal, onEvents) {
  // A browser has six connections to a host for all its tabs, so a hidden tab gives its own back.
  const own = new AbortController();
  document.addEventListener("visibilitychange", () => own.abort(), { signal: own.signal });
  try {
    const options = { signal: AbortSignal.any([signal, own.signal]) };
    const response = await request(route, { content: false, ...query }, options);
    showConnection("Live");
    onEvents([]);
    if (response.status === 204) return;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      const events = lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice(6)));
      if (events.length) onEvents(events);
    }
  } finally {
    own.abort();
  }
}

/** Asks for `work`, which then runs one at a time, with a rest between, and once after the last ask. */
export function coalesced(view, work, rest = 400) {
  let wanted = false;
  let busy = false;
  return async () => {
    wanted = true;
    if (busy) return;
    for (busy = true; wanted && !view.signal.aborted; await pause(rest)) {
      wanted = false;
      await persist(view, () => work().then(() => true));
    }
    busy = false;
  };
}

/** Calls `refresh` after any event that matches, and on each connection, to cover the gap before it. */
export function watch(view, { types, threadId }, refresh, rest) {
  const query = { after: "latest", types: types.join(), threadId };
  const ask = coalesced(view, refresh, rest);
  persist(view, () => stream("events/stream", query, view.signal, ask));
}

/** Wraps `draw` so that the same data twice leaves the page, and any selection on it, alone. */
export function onChange(draw) {
  let last;
  return (data) => {
    const now = JSON.stringify(data);
    if (now !== last) draw(data);
    last = now;
  };
}
