"""Runs whose next step follows from the conversation: an unanswered call, or the model's turn."""

import threading
from collections.abc import Awaitable
from functools import partial
from importlib import import_module
from typing import Any

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import (
    Complete,
    Conversation,
    Fail,
    Failure,
    Outcome,
    ReadConversation,
)
from stepwell_worker.plans.model import rejections
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.plans.model.tool_calls import check_names, decode_json_text
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.plan import Plan, Step, refused_step, tool_step
from stepwell_worker.tools import results
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import Tool
from stepwell_worker.tools.registry import RESERVED_NAMES, Registry

RETRIES = 8

# Threads that enter a package's circular imports at different modules can see one half made.
_importing = threading.Lock()


def read_conversation(claim: HeldClaim) -> tuple[JsonObject, list[JsonObject]]:
    """The claimed run's request, and every message up to now."""
    run_id = claim.grant.run_id
    page = claim.ask(ReadConversation(run_id), Conversation)
    request, messages = page.request or {}, list(page.messages)
    while page.next_after is not None:
        page = claim.ask(ReadConversation(run_id, page.next_after), Conversation)
        messages += page.messages
    return request, messages


class ModelPlan(Plan):
    """The steps of a run that was given a message: the model's turns, and their tool calls."""

    def __init__(
        self,
        config: ModelConfig | None,
        registry: Registry,
        request: JsonObject,
        messages: list[JsonObject],
    ) -> None:
        self._config = config
        self._registry = registry
        self._request = request
        # A run adds one user message, as it starts: what follows the last is this run's own.
        start = 1 + max(n for n, message in enumerate(messages) if message["role"] == "user")
        self._earlier, self._own = messages[:start], messages[start:]
        wanted = request.get("tools")
        self._offered: dict[str, Tool] = {
            tool.name: tool for tool in registry.offered if wanted is None or tool.name in wanted
        }

    def current(self) -> Step | Complete:
        return self._next(self._own)

    def succeeded(self, value: Any) -> Outcome:
        call = _unanswered(self._own)
        if call is None:
            assert isinstance(value, Outcome)
            return value
        result = results.to_json(value)
        return Outcome(call["toolName"], result, message=_answer(call, result=result))

    def failed(self, error: Failure) -> Outcome | None:
        call = _unanswered(self._own)
        if call is None:
            return None
        return Outcome(call["toolName"], error=error, message=_answer(call, error=error.to_json()))

    def after(self, outcome: Outcome) -> Step | Complete | Fail:
        if outcome.message is not None:
            return self._next([*self._own, outcome.message])
        assert outcome.error
        return Fail(outcome.error)

    def advance(self, outcome: Outcome) -> None:
        if outcome.message is not None:
            self._own = [*self._own, outcome.message]

    def _next(self, own: list[JsonObject]) -> Step | Complete:
        if call := _unanswered(own):
            return self._call_step(call, own)
        if own and own[-1]["role"] == "assistant":
            return Complete(own[-1]["content"])
        return Step(partial(self._take_turn, own), retries=RETRIES, loop="models")

    def _call_step(self, call: JsonObject, own: list[JsonObject]) -> Step:
        name, arguments = call["toolName"], call["arguments"]
        if name not in self._offered:
            hint = f"Use one of: {', '.join(self._offered)}." if self._offered else "Use no tool."
            error = StepwellError(Code.TOOL_NOT_FOUND, f"There is no tool {quoted(name)}. {hint}")
        elif call["problem"]:
            error = StepwellError(Code.TOOL_INVALID_ARGUMENTS, call["problem"])
        elif earlier := rejections.of_same_call(call, own):
            error = StepwellError(Code.APPROVAL_REJECTED, earlier)
        else:
            # The conversation keeps the call as it came: a signature may cover it.
            decoded = decode_json_text(arguments, self._offered[name].schema)
            return tool_step(self._registry, name, decoded)
        return refused_step(name, arguments, error)

    def _take_turn(self, own: list[JsonObject], ctx: Context) -> Awaitable[Outcome]:
        config = self._config
        if config is None:
            raise StepwellError(
                Code.MODEL_NOT_CONFIGURED,
                "The worker's stepwell.toml has no [model]. Add it, and restart the worker.",
            )
        for name in self._request.get("tools") or ():
            if name not in RESERVED_NAMES:
                self._registry.get(name)  # A misspelt name fails the run before anything is paid.
        check_names(config, self._offered.values())
        rejections.check_count(own)
        if sum(message["role"] == "assistant" for message in own) >= config.max_turns_per_run:
            raise StepwellError(
                Code.MODEL_MAX_TURNS,
                f"The model had not finished after {config.max_turns_per_run} turns. Send the "
                "thread another message, or raise model.max_turns_per_run and resume the run.",
            )
        try:
            with _importing:  # The providers' libraries load at the first turn.
                import_module(f"pydantic_ai.models.{config.provider}")
                from pydantic_ai.tools import ToolDefinition

                from stepwell_worker.plans.model import history, provider, replies
        except ImportError as error:
            raise StepwellError(
                Code.MODEL_NOT_CONFIGURED,
                f"The worker lacks the libraries for {config.provider} ({error.name or error}). "
                f'Run: pip install "pydantic-ai-slim[{config.provider}]>=2.82,<3"',
            ) from None
        given = filter(None, (config.instructions, self._request.get("instructions")))
        instructions, tools = "\n\n".join(given), self._offered.values()
        conversation = [*self._earlier, *own]
        offered = [
            ToolDefinition(
                name=t.name,
                description=t.description,
                parameters_json_schema=t.schema,
                strict=False,
            )
            for t in tools
        ]
        messages = history.to_provider(conversation, config)
        reply = provider.request(config, messages, instructions, offered, ctx._live_text)
        taken = {call["id"] for each in conversation for call in each.get("toolCalls", ())}

        async def turn() -> Outcome:
            return replies.to_outcome(await reply, config, taken, not own)

        return turn()


def _unanswered(own: list[JsonObject]) -> JsonObject | None:
    """The last turn's first call with no result. Its `problem` says why it must not execute."""
    for answered, message in enumerate(reversed(own)):
        if message["role"] == "assistant":
            if answered == len(message["toolCalls"]):
                return None
            call: JsonObject = message["toolCalls"][answered]
            return call | {"problem": message["native"]["problems"][answered]}
    return None


def _answer(call: JsonObject, **ending: Any) -> JsonObject:
    return {"role": "tool", "toolCallId": call["id"], "toolName": call["toolName"], **ending}
