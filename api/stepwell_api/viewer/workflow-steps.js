// Folds a workflow's events into rows: its steps, and between them its waits and questions.
// A wait has no number until it ends, and some then leave no event, so rows are in order of time.

import { stepNumber } from "./format.js";
import { Steps } from "./steps.js";

export class WorkflowSteps extends Steps {
  #byNumber = new Map();
  #wait = null;

  apply(event) {
    this.#endWait(event);
    super.apply(event);
  }

  /** Any event shows that the run has woken. What it waited for takes over the wait's row. */
  #endWait({ type, timestamp, payload }) {
    const wait = this.#wait;
    if (!wait || JSON.stringify(payload.waitingFor) === JSON.stringify(wait.waitingFor)) return;
    this.#wait = null;
    Object.assign(wait, { state: type === "run.cancelled" ? "cancelled" : "completed", endedAt: timestamp });
    const { type: kind, name } = wait.waitingFor;
    if (type === "signal.received" ? name === payload.name : type === "child.merged" && kind === "children") {
      wait.number = stepNumber(payload.stepId);
      this.#byNumber.set(wait.number, wait);
    }
  }

  stepOf(id) {
    const number = stepNumber(id);
    if (!this.#byNumber.has(number)) this.#byNumber.set(number, this.#add({ type: "body", number, startedAt: this.lastAt }));
    const step = this.#byNumber.get(number);
    this.reached = step.place;
    step.startedAt ??= this.lastAt;
    return step;
  }

  #add(fields) {
    const row = Object.assign(this.add({}), { number: null }, fields);
    this.reached = row.place;
    return row;
  }

  ask(payload, at) {
    return payload.toolName ? super.ask(payload, at) : this.#add({ type: "question", startedAt: at });
  }

  applyToStep(step, type, at, payload) {
    super.applyToStep(step, type, at, payload);
    const end = (kind, more) => Object.assign(step, { type: kind, state: "completed", endedAt: at }, more);
    if (type === "signal.received") {
      end("signal", { name: payload.name, result: payload.payload }).error = payload.error;
      if (payload.error) step.state = "failed";
    } else if (type.startsWith("child.")) (end(type).childIds ??= []).push(payload.childId);
  }

  applyToRun(what, at, payload) {
    const last = this.list[this.reached - 1];
    if (what === "resumed" && last?.type === "body") {
      // It was no step that failed, so the row stays as it is, and its number is free again.
      this.#byNumber.delete(last.number);
      this.state = "queued";
      return;
    }
    super.applyToRun(what, at, payload);
    if (what === "waiting" && payload.waitingFor.type !== "approval") {
      this.#wait ??= this.#add({ type: "wait", state: "waiting", startedAt: at, waitingFor: payload.waitingFor });
    }
  }

  pass() {}

  placeOfNext() {
    return 0;
  }
}
