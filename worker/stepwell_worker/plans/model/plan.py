"""Runs whose next step follows from the conversation: an unanswered call, or the model's turn."""

import threading
from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import (
    Complete,
    Conversation,
    Fail,
    Failure,
    Outcome,
    ReadAnswer,
    Seen,
    step_id,
)
from stepwell_worker.plans.model import outputs, result_text
from stepwell_worker.plans.model.config import Models, load_libraries
from stepwell_worker.plans.model.conversations import Conversations, read_conversation
from stepwell_worker.plans.model.offer import Offer
from stepwell_worker.plans.model.progress import Progress
from stepwell_worker.plans.model.tool_calls import decode_json_text
from stepwell_worker.steps.attempts import ModelStep
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.plan import Plan, Step, refused_step, tool_step
from stepwell_worker.tools import results
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.registry import Registry

RETRIES = 8

# Threads that enter a package's circular imports at different modules can see one half made.
_importing = threading.Lock()


@dataclass(frozen=True)
class _Accepted:
    output: Json


class ModelPlan(Plan):
    """The steps of a run that was given a message: the model's turns, and their tool calls."""

    def __init__(
        self, claim: HeldClaim, models: Models, registry: Registry, kept: Conversations
    ) -> None:
        self._claim = claim
        self._registry = registry
        self._kept = kept
        self._request, self._window = read_conversation(claim, kept.take(claim))
        self._offer = Offer(models, registry, self._request)
        config = models.find(self._request.get("model"))
        self._limit = config.limit if config else None
        self._paged = "", ""
        """The step and the text of the cut result that was read last."""

    def current(self) -> Step | Complete:
        return self._next(self._window.progress)

    def succeeded(self, value: Any) -> Outcome:
        call = self._window.progress.next_call()
        if call is None:
            assert isinstance(value, Outcome)
            return value
        more = {}
        if isinstance(value, _Accepted):
            value, more = outputs.ACCEPTED, {"native": {"output": value.output}}
        result = results.to_json(value)
        return Outcome(call["toolName"], result, message=_answer(call, result=result, **more))

    def failed(self, error: Failure) -> Outcome | None:
        call = self._window.progress.next_call()
        if call is None:
            return None
        return Outcome(call["toolName"], error=error, message=_answer(call, error=error.to_json()))

    def after(self, outcome: Outcome) -> Step | Complete | Fail:
        if outcome.message is not None:
            return self._next(self._window.progress.after(outcome.message))
        assert outcome.error
        return Fail(outcome.error)

    def advance(self, outcome: Outcome) -> None:
        if outcome.message is not None:
            claim = self._claim
            settled = step_id(claim.grant.run_id, claim.cursor.step)
            self._window.add(outcome.message | {"stepId": settled})
            self._window.seen = Seen(step_id=settled, token=claim.token)

    def close(self) -> None:
        if self._claim.void.is_set:  # Its reads may have come from both sides of a restore.
            return
        if self._claim.grant.thread_id is not None or self._window.progress.output is None:
            self._kept.keep(self._claim, self._window)

    def _next(self, progress: Progress) -> Step | Complete:
        if call := progress.next_call():
            return self._call_step(call, progress)
        if progress.output:
            return Complete(*progress.output)
        return ModelStep(self._take_turn, retries=RETRIES, loop="models", limit=self._limit)

    def _call_step(self, call: JsonObject, progress: Progress) -> Step:
        name, arguments, offer = call["toolName"], call["arguments"], self._offer
        names = [each.name for each in offer.tools(self._window.has_cuts)]
        if name not in names:
            hint = f"Use one of: {', '.join(names)}." if names else "Use no tool."
            error = StepwellError(Code.TOOL_NOT_FOUND, f"There is no tool {quoted(name)}. {hint}")
        elif call["problem"]:
            error = StepwellError(Code.TOOL_INVALID_ARGUMENTS, call["problem"])
        elif earlier := progress.earlier_rejection(call):
            error = StepwellError(Code.APPROVAL_REJECTED, earlier)
        elif tool := offer.callable.get(name):
            # The conversation keeps the call as it came: a signature may cover it.
            return tool_step(self._registry, name, decode_json_text(arguments, tool.schema))
        elif (output := offer.output) and name == output.tool_name:
            return Step(lambda _: _Accepted(output.of_call(arguments)), name, arguments)
        else:
            return Step(partial(self._read_result, arguments), name, arguments)
        return refused_step(name, arguments, error)

    def _read_result(self, arguments: JsonObject, _: Context) -> str:
        wanted, offset = result_text.reader_arguments(arguments)
        if self._paged[0] != wanted or not wanted:
            found = self._claim.ask(ReadAnswer(self._claim.grant.run_id, wanted), Conversation)
            self._paged = wanted, result_text.whole(found.messages[0])
        return result_text.page(self._paged[1], wanted, offset, self._window.page_size)

    def _take_turn(self, ctx: Context) -> Awaitable[Outcome]:
        config = self._offer.config
        self._window.progress.check_limits(self._request, config.max_turns_per_run)
        with _importing:  # The providers' libraries load at the first turn.
            load_libraries(config)
            from stepwell_worker.plans.model.turn import Turn
        return Turn(self._claim, self._offer, self._window, ctx).take()


def _answer(call: JsonObject, **ending: Any) -> JsonObject:
    return {"role": "tool", "toolCallId": call["id"], "toolName": call["toolName"], **ending}
