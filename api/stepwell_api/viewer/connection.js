// Whether the server answers, and what time it has.

import { redraw } from "./dom.js";

/** The server sends a heartbeat every ten seconds, so this is two missed ones. */
export const SILENCE = 22_000;

const faults = new Map();
let followers = 0;
let clockOffset = 0;
let heardAt = Date.now();

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Why some request is waiting to be tried again, if one is. */
export const outage = () => faults.values().next().value;

export const connectionState = () => (outage() ? "Reconnecting" : followers ? "Live" : "");

/** The server's time. It stands still in an outage, when nothing is known of what goes on. */
export const now = () => (outage() ? heardAt : Date.now() + clockOffset);

export const heard = () => (heardAt = Date.now() + clockOffset);

/** A `Date` header is up to two seconds behind, so the offset moves only as far as it must. */
export function setClock(header, sentAt) {
  const date = Date.parse(header);
  if (date) clockOffset = Math.min(Math.max(clockOffset, date - Date.now()), date + 2000 - sentAt);
  heard();
}

/** The result of `attempt`, which is repeated for as long as the server is away or failing. */
export async function persist(signal, attempt) {
  const forget = () => {
    faults.delete(forget);
    redraw();
  };
  signal.addEventListener("abort", forget);
  try {
    for (let wait = 500; ; wait = Math.min(2 * wait, 4000)) {
      signal.throwIfAborted();
      try {
        return await attempt(forget);
      } catch (error) {
        const mayPass = error.status === 0 || (error.status >= 500 && error.code !== "store.damaged");
        if (signal.aborted || !mayPass) throw error;
        faults.set(forget, error);
        redraw();
      }
      await pause(wait);
    }
  } finally {
    signal.removeEventListener("abort", forget);
    forget();
  }
}

/** The page counts as live while `work` lasts. */
export async function whileLive(work) {
  followers++;
  redraw();
  try {
    await work();
  } finally {
    followers--;
    redraw();
  }
}
