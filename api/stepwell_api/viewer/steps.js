// Folds a run's events into its steps.

import { agentResult, asAgentStep } from "./agent-steps.js";
import { stepNumber } from "./format.js";

export class Steps {
  #askedBy = new Map();

  /** A script's steps are known beforehand; a model's appear as they happen. */
  constructor(script = []) {
    this.list = script.map((step, index) => blank(index + 1, step));
    this.reached = 0;
    this.sequence = 0;
    this.state = "queued";
  }

  apply({ type, timestamp, payload, sequence, position }) {
    [this.sequence, this.position] = [sequence, position];
    if (type.startsWith("run.")) this.applyToRun(type.slice(4), timestamp, payload);
    else if (type === "approval.requested") this.#request(payload, timestamp);
    else if (type === "approval.decided") this.#decide(payload, timestamp);
    else if (payload.stepId) this.applyToStep(this.stepOf(payload.stepId), type, timestamp, payload);
    this.lastAt = timestamp;
  }

  /** Where the step of that number is in the list, counted from 1. It is 0 for none. */
  placeOf = (number) => this.list.findLastIndex((step) => step.number === number) + 1;

  /** The list, with a model's `drafts` in it. A turn has no event, and so no row, until it ends. */
  withDrafts(drafts) {
    const list = [...this.list];
    for (const draft of drafts) {
      const number = stepNumber(draft.stepId);
      const place = this.placeOf(number) || this.placeOfNext(number);
      const step = list[place - 1] ?? blank(place, { type: "model" });
      if (!place || step.endedAt) continue;
      list[place - 1] = { ...step, id: draft.stepId, state: "running", startedAt: step.startedAt ?? this.lastAt, draft };
    }
    return list;
  }

  /** The place of a step that has no row yet, or 0 while an earlier one's events are unread. */
  placeOfNext(number) {
    return number === this.list.length + 1 ? number : 0;
  }

  add(step) {
    this.list.push(blank(this.list.length + 1, step));
    return this.list.at(-1);
  }

  stepOf(id) {
    const number = stepNumber(id);
    while (this.list.length < number) this.add({ type: "model" });
    // A step that had nothing to write leaves no event: the next one shows that it has ended.
    this.pass(number - 1);
    this.reached = number;
    const step = this.list[number - 1];
    step.startedAt ??= this.lastAt;
    return step;
  }

  pass(through) {
    for (const step of this.list.slice(this.reached, through)) step.state = "completed";
  }

  /** The row that an approval belongs to. */
  ask({ stepId, toolName }) {
    const step = this.stepOf(stepId);
    return step.agent ? step : Object.assign(step, { type: "tool.call", name: toolName });
  }

  #request(payload, at) {
    const step = this.ask(payload, at);
    step.approvals.push({ id: payload.approvalId, question: payload.message, status: "pending" });
    [this.state, step.state] = ["running", "waiting"];
    this.#askedBy.set(payload.approvalId, step);
  }

  #decide({ approvalId, ...said }, at) {
    const step = this.#askedBy.get(approvalId);
    Object.assign(step.approvals.at(-1), said, { at });
    // A call goes on to its result or its error.
    Object.assign(step, step.type === "question" ? { state: said.status, endedAt: at } : { state: "running" });
  }

  applyToStep(step, type, at, payload) {
    this.state = "running"; // No event of its own says that a resumed run has found a worker.
    const end = (state, more) => Object.assign(step, { state, endedAt: at }, more);
    if (type === "tool.call") {
      Object.assign(step, { type, name: payload.toolName, arguments: payload.arguments });
      Object.assign(step, { state: "running", startedAt: at }, asAgentStep(step));
    } else if (type === "step.retried") {
      step.state = "running";
      step.setbacks.push({ label: `Attempt ${payload.attempt}`, error: payload.error });
    } else if (type === "tool.result") {
      if (step.type === "model" && !step.agent) Object.assign(step, { type: "tool.call", name: payload.toolName });
      end(payload.error ? "failed" : "completed", { result: step.agent ? agentResult(step, payload.result) : payload.result, error: payload.error });
    } else if (type === "model.response") {
      end("completed", { id: payload.stepId, response: payload });
    } else if (type === "conversation.compacted") {
      end("completed", { type: "compaction", compaction: payload });
    } else if (type.startsWith("artifact.file.")) {
      end("completed");
      step.files.push({ ...payload, deleted: type.endsWith("deleted") });
    }
  }

  applyToRun(what, at, payload) {
    this.state = { started: "running", waiting: "running", resumed: "queued" }[what] ?? what;
    this.outcome = payload;
    if (what === "started") this.startedAt ??= at;
    if (what === "completed") this.pass(this.list.length);
    if (what === "failed" && payload.error.stepId) {
      Object.assign(this.stepOf(payload.error.stepId), { state: "failed", error: payload.error, endedAt: at });
    }
    const step = this.list[this.reached - 1];
    if (!step) return;
    if (what === "cancelled" && isUnderWay(step)) Object.assign(step, { state: what, endedAt: at });
    if (what === "resumed" && step.state === "failed") {
      step.setbacks.push({ label: "Failed, then resumed", error: step.error });
      Object.assign(step, { state: "queued", error: null, result: undefined, response: null, startedAt: null, endedAt: null });
    }
  }
}

const isUnderWay = ({ state }) => state === "running" || state === "queued";

/** `inputs` are the other fields of an `artifact.*` step. Only in a workflow do `place` and `number` differ. */
const blank = (number, { type, toolName, arguments: given, ...inputs }) => ({
  place: number,
  number,
  type,
  name: toolName ?? type,
  arguments: given,
  inputs,
  state: "pending",
  setbacks: [],
  approvals: [],
  files: [],
});
