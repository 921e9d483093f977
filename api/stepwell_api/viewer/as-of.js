// Choosing the run as of which a thread's files are shown.

import { get, ofRun, ofThread } from "./api.js";
import { ago, brief } from "./format.js";
import { href, select } from "./parts.js";
import { ThreadRuns } from "./thread-runs.js";

/** Any older run has its files on its own page. */
const OFFERED = 100;

export function asOf(view, threadId, runId) {
  const runs = new ThreadRuns(threadId, view.signal);
  const prompts = new Map();
  let lastStarted;

  async function refresh() {
    await runs.refresh();
    const started = runs.list.findLast((run) => run.startedAt)?.runId;
    if (started === lastStarted) return;
    const { messages } = await get(`${ofThread(threadId)}/messages`, {}, view.signal);
    for (const each of messages) if (each.role === "user") prompts.set(each.runId, brief(each.content, 50));
    lastStarted = started;
  }

  function option(run, index) {
    const name = runs.isWhole ? `#${index + 1}` : `…${run.runId.slice(-8)}`;
    const about = prompts.get(run.runId) || brief(run.error?.message ?? run.metadata, 50);
    return [run.runId, [name, run.status, about, ago(run.createdAt)].filter(Boolean).join(" · ")];
  }

  function choose(id) {
    const { path, from, version, show } = view.query;
    location.hash = href(`${id ? ofRun(id) : ofThread(threadId)}/files`, { path, show, from, version: from && version });
  }

  function describe() {
    const isOffered = (run, index) => index >= runs.list.length - OFFERED || run.runId === runId;
    const options = runs.list.flatMap((run, index) => (isOffered(run, index) ? [option(run, index)] : [])).reverse();
    if (runId && !options.some(([id]) => id === runId)) options.push([runId, "This run"]);
    return select("As of", [["", "Now"], ...options], runId ?? "", choose);
  }
  return { describe, refresh };
}
