"""Holding a tool call for a person, and going on as they decided. Plans know nothing of it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Begin, Failure, Hold, Outcome, Verdict
from stepwell_worker.steps.plan import Step


class Gate:
    """One attempt at a step, in the light of what has been decided about it."""

    __slots__ = ("_arguments", "_step", "_verdict", "is_asking")

    def __init__(self, step: Step, verdict: Verdict | None) -> None:
        self._step = step
        self._verdict = verdict if verdict and verdict.tool_name == step.tool_name else None
        self._arguments = self._verdict.arguments if self._verdict else step.arguments
        self.is_asking = step.approval == "call" and self._verdict is None
        """Whether this attempt only checks the arguments, and then asks a person."""

    def rejection(self) -> Failure | None:
        verdict = self._verdict
        if verdict is None or verdict.status == "approved":
            return None
        if verdict.status == "expired":
            message = "Nobody approved this call in time."
        else:
            message = verdict.message or f"{verdict.by or 'A person'} declined this call."
        return Failure.of(StepwellError(Code.APPROVAL_REJECTED, message))

    def begin(self) -> Begin:
        """Only an attempt that executes the tool is subject to its limit."""
        step = self._step
        executes = step.limit and not (self.is_asking or self._has_executed or self.rejection())
        return Begin(step.tool_name, step.arguments, step.limit if executes else None)

    def step(self) -> Step:
        """What to execute."""
        step, verdict = self._step, self._verdict
        if self.is_asking and step.check:
            return replace(step, call=step.check)
        if verdict and verdict.has_executed:
            return replace(step, call=lambda _: verdict.result, timeout=None)
        if verdict and step.with_arguments:
            return replace(step.with_arguments(self._arguments), step_id=step.step_id)
        return step

    def outcome(self, outcome: Outcome) -> Outcome:
        return self.told(replace(outcome, is_held=True) if self._has_executed else outcome)

    def told(self, outcome: Outcome) -> Outcome:
        """A model learns that a person changed its arguments."""
        if outcome.message is None or self._arguments == self._step.arguments:
            return outcome
        return replace(outcome, message=outcome.message | {"approvedArguments": self._arguments})

    def holds(self, changed: Iterable[str], is_guarded: Callable[[str], bool]) -> bool:
        """Whether a person must decide about an attempt that has changed these paths."""
        if self._step.tool_name is None or self._has_executed:
            return False
        return self.is_asking or self._step.approval == "changes" or any(map(is_guarded, changed))

    def hold(self, outcome: Outcome) -> Hold:
        name = self._step.tool_name
        assert name is not None
        if self.is_asking:
            return Hold(name, self._arguments)
        return Hold(name, self._arguments, outcome.result, outcome.writes)

    @property
    def _has_executed(self) -> bool:
        return bool(self._verdict and self._verdict.has_executed)
