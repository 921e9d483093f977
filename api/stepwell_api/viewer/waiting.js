// What a run is, and what it waits for.

import { ofApproval, ofRun } from "./api.js";
import { now } from "./connection.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { href, remaining, status } from "./parts.js";

/** No event marks the end of a sleep or of a retry's delay, so a wait whose time is up counts as over. */
export const waitOf = ({ waitingFor }) => (waitingFor?.until && Date.parse(waitingFor.until) <= now() ? null : waitingFor);

/** The API calls a run `running` while it waits. */
export function runStatus(run) {
  const type = waitOf(run)?.type;
  return status(run.status === "running" && type && type !== "retry" ? "waiting" : run.status);
}

export const kindLabel = ({ kind, name }) =>
  h("span.run-kind", { title: name ?? kind }, icon(kind), name ? h("span.mono", name) : h("span.muted", kind));

/** A sentence, with a link to whatever is in the way. */
export function waitText(run) {
  const wait = waitOf(run);
  if (!wait) return null;
  const link = (text, route) => h("a", { href: href(route) }, text);
  const left = wait.until && remaining(wait.until);
  const limit = left && h("span.muted", " · ", left, " left");
  const texts = {
    sleep: () => ["Sleeping", left && [" for ", left, " more"]],
    retry: () => ["Trying again", left && [" in ", left]],
    signal: () => ["Waiting for the signal ", h("code", wait.name), limit],
    approval: () => ["Waiting for ", link("an approval", ofApproval(wait.approvalId)), limit],
    children: () => ["Waiting for ", link("its children", `${ofRun(run.runId)}/children`)],
    limit: () => "Waiting for its turn, under a limit on rate or concurrency",
    thread: () => ["Waiting for ", wait.runId ? link("an earlier run", ofRun(wait.runId)) : "an earlier run", " of its thread"],
  };
  return h("span.wait", texts[wait.type]());
}

/** For a run's heading. */
export function waitNotice(run, { mayWrite }) {
  const wait = waitOf(run);
  return wait && h("div.wait-notice", { "data-state": "waiting" }, icon(wait.type), waitText(run),
    wait.approvalId && h("a.button", { href: href(ofApproval(wait.approvalId)) }, mayWrite ? "Review and decide" : "See the request"));
}
