"""Runs whose steps were listed when they were submitted."""

from functools import partial
from typing import Any

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import (
    Complete,
    Fail,
    Failure,
    Outcome,
    ReadScript,
    ScriptPage,
)
from stepwell_worker.plans import file_steps
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.plan import Plan, Step, tool_outcome, tool_step
from stepwell_worker.tools.registry import Registry


class ScriptPlan(Plan):
    def __init__(self, claim: HeldClaim, registry: Registry) -> None:
        self._claim = claim
        self._registry = registry
        self._length = claim.grant.length or 0
        self._cursor = claim.cursor
        self._page = claim.grant.script
        self._listed: dict[int, JsonObject] = {}

    def current(self) -> Step | Complete:
        return (
            self._step(self._cursor.step) if self._cursor.step <= self._length else Complete(None)
        )

    def succeeded(self, value: Any) -> Outcome:
        name = self._entry(self._cursor.step).get("toolName")
        # The receipts of an `artifact.*` step are JSON already, and bounded by its own limits.
        return tool_outcome(name, value) if name else Outcome(None, value)

    def failed(self, error: Failure) -> Outcome:
        entry = self._entry(self._cursor.step)
        return Outcome(entry.get("toolName", entry["type"]), error=error)

    def after(self, outcome: Outcome) -> Step | Complete | Fail:
        if outcome.error and not self._entry(self._cursor.step).get("continueOnError"):
            return Fail(outcome.error)
        if self._cursor.step == self._length:
            return Complete(outcome.result)
        return self._step(self._cursor.step + 1)

    def advance(self, outcome: Outcome) -> None:
        self._listed.pop(self._cursor.step, None)

    def _entry(self, number: int) -> JsonObject:
        if number not in self._listed:
            page = self._page or self._claim.ask(
                ReadScript(self._claim.grant.run_id, number), ScriptPage
            )
            self._listed.update(enumerate(page.steps, page.first))
            self._page = None
        return self._listed[number]

    def _step(self, number: int) -> Step:
        entry = self._entry(number)
        if entry["type"] == "tool.call":
            return tool_step(self._registry, entry["toolName"], entry.get("arguments") or {})
        return Step(partial(file_steps.BY_TYPE[entry["type"]], entry))
