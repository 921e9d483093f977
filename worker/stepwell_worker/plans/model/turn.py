"""One step that asks the model: for its next reply or, if that would not fit, for a summary."""

import math
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.tools import ToolDefinition

from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Outcome
from stepwell_worker.plans.model import (
    attachments,
    compaction,
    provider,
    provider_errors,
    replies,
    result_text,
    summaries,
)
from stepwell_worker.plans.model.compaction import Shortening
from stepwell_worker.plans.model.history import History
from stepwell_worker.plans.model.offer import Offer
from stepwell_worker.plans.model.window import BYTES_PER_TOKEN, Window, tokens_in, tokens_of
from stepwell_worker.steps.claim import ClaimLost, HeldClaim
from stepwell_worker.tools.context import Context

_NEAR = 0.9
"""The share of the room from which a conversation is compacted."""
_REPLY_TOKENS = 16_000
_LEAST_CONTEXT_TOKENS, _LEAST_REPLY_TOKENS = 500, 256
"""No server has lower limits of its own."""
_MOST_CHARACTERS_PER_TOKEN = 5


class Turn:
    """Made on a thread. Sizes are estimates in tokens, which `_scale` turns into the provider's."""

    def __init__(self, claim: HeldClaim, offer: Offer, window: Window, ctx: Context) -> None:
        config = self._config = offer.config
        self._claim, self._offer = claim, offer
        self._window = window = window.snapshot()
        if ctx.cancelled:  # Another claim may have the window by now.
            raise ClaimLost
        if config not in window.converted:
            window.converted.clear()
            window.converted[config] = History(config, window.summary)
        self._history: History = window.converted[config]
        self._on_text: Callable[[str], None] = ctx._live_text
        self._context = provider.context_tokens(config)
        self._tools = offer.tools(window.has_cuts)
        self._fixed = offer.tokens(window.has_cuts)
        self._size = self._fixed + window.tokens
        # What no provider has counted yet may be dense, as numbers and code are.
        self._scale = 1 + (window.excess + (window.tokens - window.counted) / 4) / self._size

    def take(self) -> Awaitable[Outcome]:
        window, config = self._window, self._config
        if not window.progress.turns:
            self._check_message()
        is_heavy = window.attached_bytes > limits.ATTACHED_BYTES
        is_near = self._size > self._room() and tokens_of(window.asked) < self._room()
        is_near = is_near and not self._overflows_alone()
        if (is_heavy or is_near) and (plan := self._shorten(self._room(), at_any_rate=is_heavy)):
            return self._compact(plan)
        messages = self._history.up_to(window.messages, partial(attachments.read, self._claim))
        tools = [
            ToolDefinition(
                name=name, description=about, parameters_json_schema=schema, strict=False
            )
            for name, about, schema in self._tools
        ]
        instructions = self._offer.instructions
        return self._ask(provider.request(config, messages, instructions, tools, self._on_text))

    def _check_message(self) -> None:
        """Before anything is paid. Some servers would silently drop what does not fit."""
        config, asked = self._config, self._window.asked
        attachments.check(asked, config.identity, partial(provider.takes, config))
        length = len(asked["content"]) + len(self._offer.instructions)
        if self._context and length > self._context * _MOST_CHARACTERS_PER_TOKEN:
            raise provider_errors.context_exceeded(
                config,
                f"{length:,} characters with the instructions, for a context of "
                f"{self._context:,} tokens",
            )

    def _room(self) -> float:
        if self._context is None:
            return math.inf
        reply = provider.reply_tokens(self._config) or min(self._context // 8, _REPLY_TOKENS)
        return (self._context - min(reply, self._context // 2)) * _NEAR / self._scale

    async def _ask(self, reply: Awaitable[ModelResponse]) -> Outcome:
        window = self._window
        try:
            answer = await reply
        except StepwellError as error:
            if plan := self._after_refusal(error.code):
                return await self._compact(plan)
            raise
        outcome = replies.to_outcome(
            answer, self._config, window.call_ids, follows_user=not window.progress.turns
        )
        code = outcome.error.code if outcome.error else ""
        if plan := self._after_refusal(
            Code.MODEL_CONTEXT_EXCEEDED if self._filled(answer) else code
        ):
            return await self._compact(plan, outcome.response)
        if outcome.message and outcome.response:
            native, usage = outcome.message["native"], outcome.response["usage"]
            native |= {"tokens": _spent(usage), "excess": max(usage["inputTokens"] - self._size, 0)}
            if (output := self._offer.output) and not outcome.message["toolCalls"]:
                native |= output.of_text(outcome.message["content"])
        return outcome

    def _filled(self, reply: ModelResponse) -> bool:
        """llama.cpp says only `length` when a reply reaches the end of the context."""
        read, written = reply.usage.input_tokens, reply.usage.output_tokens
        if reply.finish_reason != "length" or read < _LEAST_CONTEXT_TOKENS:
            return False
        is_early = 0 < written < (provider.reply_tokens(self._config) or _LEAST_REPLY_TOKENS)
        return is_early or read + written >= (self._context or math.inf)

    def _after_refusal(self, code: str) -> Shortening | None:
        """None if it is what the run brought that cannot fit: the thread then keeps its past."""
        if code != Code.MODEL_CONTEXT_EXCEEDED or self._overflows_alone():
            return None
        window = self._window
        is_most = tokens_of(window.asked) + self._offer.own_tokens > self._size * _NEAR
        if not window.progress.turns and (is_most or self._suspects_attachments()):
            return None
        return self._shorten(min(self._room(), self._size))

    def _overflows_alone(self) -> bool:
        """The message does, with the instructions and the tools, so no compaction can help."""
        if self._context is None or self._window.progress.turns:
            return False
        return self._fixed + tokens_of(self._window.asked) > self._context

    def _suspects_attachments(self) -> bool:
        """Their size in tokens is unknown, so they are blamed once all else has been cleared."""
        window = self._window
        if not 0 < attachments.size_of(window.asked) == window.attached_bytes:
            return False
        return window.is_just_compacted or self._size + window.excess < (self._context or 0) / 2

    def _shorten(self, room: float, at_any_rate: bool = False) -> Shortening | None:
        """To half of what can vary, so the next compaction is far off. None for little gain."""
        window = self._window
        asked = tokens_of(window.asked)
        free = min(room, self._size) - self._offer.tokens(has_cuts=True) - asked
        plan = compaction.shorten(window.summary, window.messages, max(int(free / 2), 0))
        is_worthwhile = plan.tokens - asked < (window.tokens - asked) * 0.8
        return plan if is_worthwhile or at_any_rate else None

    async def _compact(self, plan: Shortening, response: JsonObject | None = None) -> Outcome:
        """`response` is a reply that filled the context, and was paid for."""
        window, budget = self._window, plan.budget
        summary, usage = window.summary, summaries.NO_USAGE
        if plan.needs_summary:
            readable = self._fixed + budget * 3 // 2
            summary, usage = await summaries.summarise(self._config, summary, plan, readable)
        lengths = {each["stepId"]: len(each["text"]) for each in _results(window.messages)}
        cuts = [each for each in _results(plan.kept) if len(each["text"]) < lengths[each["stepId"]]]
        after = self._fixed + tokens_in(summary) + sum(map(tokens_of, plan.kept))
        spent = _spent(usage) + (_spent(response["usage"]) if response else 0)
        excess = window.excess * after // self._size
        record = {
            "role": "compaction",
            "summary": summary,
            "messages": plan.kept,
            "progress": window.progress.to_json(spent),
            "excess": excess,
            "hasCuts": window.has_cuts,  # The summary may name one.
            "pageSize": min(max(budget * BYTES_PER_TOKEN // 2, 400), result_text.PAGE_CHARACTERS),
        }
        told = {
            "model": self._config.name,
            "cutResults": len(cuts),
            "summarisedMessages": len(window.messages) - len(plan.kept),
            "tokensBefore": self._size + window.excess,
            "tokensAfter": after + excess,
            "usage": usage,
        }
        return Outcome(response=response, compaction=told, message=record)


def _results(messages: list[JsonObject]) -> list[JsonObject]:
    return [each for each in messages if each["role"] == "tool"]


def _spent(usage: Mapping[str, Any]) -> int:
    return int(usage["inputTokens"] + usage["outputTokens"])
