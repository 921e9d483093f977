// A model's replies while they arrive. Pieces may be lost, and none of it is the answer: a view shows
// a draft only until it has read the step's `model.response`.

import { ofRun } from "./api.js";
import { h, redraw } from "./dom.js";
import { longText } from "./parts.js";

/** Only the latest is still arriving. The others wait for the view to read their replies. */
const MOST_DRAFTS = 20;

export class LiveText {
  #runId = null;
  #cursor = {};
  /** By step. One whose attempt has ended stays, with no stretches, to shut out its stragglers. */
  #drafts = new Map();
  #watched = new Set();

  /** Turns to a run's events after the one with that `sequence` and `position`. A null `runId` drops all drafts. */
  follow(runId, { sequence = 0, position } = {}) {
    if (runId === this.#runId) return;
    [this.#runId, this.#cursor] = [runId, { after: sequence, position }];
    this.#drafts.clear();
  }

  /** For `watch`. It keeps a cursor of its own, since it must see every event that ends an attempt. */
  source() {
    return this.#runId && [`${ofRun(this.#runId)}/events/stream`, { ...this.#cursor, deltas: true }, this];
  }

  /** Each has `stepId`, and `stretches` of text, with whether something is missing before each. */
  get drafts() {
    return [...this.#drafts.values()].filter((draft) => draft.stretches.length);
  }

  /** Whether the reader has seen that step's reply arrive. */
  wasWatched = (stepId) => this.#watched.has(stepId);

  onEvent({ type, payload, runId, sequence, position }) {
    if (runId !== this.#runId) return;
    this.#cursor = { after: sequence, position };
    if (type === "step.retried") this.#close(payload.stepId, payload.attempt);
    else if (type === "conversation.compacted") this.#close(payload.stepId, Infinity);
    else if (type === "run.resumed") this.#drafts.clear();
  }

  #close(stepId, attempt) {
    if (this.#drafts.get(stepId)?.attempt > attempt) return;
    this.#begin(stepId, attempt + 1);
    redraw();
  }

  #begin(stepId, attempt) {
    this.#drafts.set(stepId, { stepId, attempt, length: 0, stretches: [] });
    if (this.#drafts.size > MOST_DRAFTS) this.#drafts.delete(this.#drafts.keys().next().value);
    return this.#drafts.get(stepId);
  }

  /** True if it begins a reply. */
  onDelta({ stepId, attempt, offset, text }) {
    let draft = this.#drafts.get(stepId);
    if (!stepId.startsWith(`${this.#runId}:`) || attempt < draft?.attempt) return false;
    if (attempt !== draft?.attempt) draft = this.#begin(stepId, attempt);
    const points = [...text]; // Offsets count code points, and a string's length does not.
    const added = points.slice(Math.max(draft.length - offset, 0)).join("");
    if (!added) return false;
    const [isFirst, followsGap] = [!draft.stretches.length, offset > draft.length];
    if (isFirst || followsGap) draft.stretches.push({ followsGap, text: "" });
    draft.stretches.at(-1).text += added;
    draft.length = offset + points.length;
    this.#watched.add(stepId);
    redraw();
    return isFirst;
  }
}

const GAP = "Some text was missed here. The whole reply is shown when it ends.";

/**
 * A draft, or else the reply's `content`, in the same text node, so that a selection outlasts the change.
 * What the reader has watched arrive is not cut short afterwards.
 */
export function replyText({ draft, content, wasWatched }) {
  const stretches = draft?.stretches ?? [{ text: wasWatched ? content : longText(content) }];
  return h("p.prose", { "data-draft": !!draft },
    stretches.map(({ followsGap, text }) => [followsGap && h("span.gap", { title: GAP }, "text missed"), text]));
}
