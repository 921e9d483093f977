// The runs of one thread, for the views that number or mark them.

import { pages } from "./api.js";

const MOST = 10_000;

export class ThreadRuns {
  /** Oldest first, without their outputs. */
  list = [];
  /** False if the thread has more runs than are kept, so that their numbers are unknown. */
  isWhole = true;

  constructor(threadId, signal) {
    Object.assign(this, { threadId, signal });
  }

  /** Reads back to the last run known to have started, since no run before that can change. */
  async refresh() {
    const settled = this.list.findLastIndex((run) => run.startedAt);
    const fresh = [];
    for await (const { runs } of pages("runs", { threadId: this.threadId, limit: settled < 0 ? 1000 : 50 }, this.signal)) {
      for (const { output, ...run } of runs) {
        fresh.push(run);
        const isKnown = run.runId === this.list[settled]?.runId;
        if (!isKnown && fresh.length < MOST) continue;
        this.isWhole &&= isKnown;
        this.list = [...this.list.slice(0, isKnown ? settled : 0), ...fresh.reverse()];
        return;
      }
    }
    this.list = fresh.reverse();
  }
}

/** A run of the same thread that was submitted after this one and has started, if there is one. */
export async function laterRun({ runId, threadId }, signal) {
  for await (const { runs } of pages("runs", { threadId, limit: 100 }, signal)) {
    const found = runs.find((run) => run.runId === runId || run.startedAt);
    if (found) return found.runId === runId ? null : found;
  }
  return null;
}
