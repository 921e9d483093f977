"""What a workflow has asked for and not yet been given."""

import contextvars
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import orjson

from stepwell_store.files.content import digest
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Wait, Waits

Key: TypeAlias = tuple[str, str]
"""A step's name, and the `summary` of its arguments."""

_SUMMARY_BYTES = 200


def summary(arguments: Json) -> str:
    """Equal only for equal arguments, and short. A person can read how it starts."""
    text = orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS)
    if len(text) <= _SUMMARY_BYTES:
        return text.decode()
    return f"{text[:_SUMMARY_BYTES].decode(errors='ignore')}… ({digest(text).hex()[:32]})"


@dataclass(slots=True)
class CallTool:
    arguments: JsonObject
    tells_changes: bool = False
    """If a person changes the arguments, the result is then `{approvedArguments, result}`."""


@dataclass(frozen=True, slots=True)
class CallFunction:
    function: Callable[..., Any]
    variables: contextvars.Context
    retries: int
    timeout: float | None
    arguments: Json = None
    """What tells it from others of its name. The function is not given them."""
    may_be_left_out: bool = False
    """By a replay of unchanged code. An unused record of its name is then no divergence."""
    model: str | None = None
    """The one that it asks, if that is all it does."""


@dataclass(frozen=True, slots=True)
class WithResponse:
    """What a `CallFunction` returns if it has asked a model."""

    result: Json
    response: JsonObject


@dataclass(frozen=True, slots=True)
class Approve:
    """A person's decision on a call that is made later. Its result is the approved arguments."""

    arguments: JsonObject


@dataclass(frozen=True, slots=True)
class StartChildren:
    """Its result has the `step` that started them, and the first one's `runId`."""

    target: str | None
    """None for model runs."""
    arguments: list[JsonObject]
    """For each: the target's arguments, or a model run's request."""
    limit: int


@dataclass(frozen=True, slots=True)
class CancelChildren:
    step: int


Action: TypeAlias = CallTool | CallFunction | Approve | StartChildren | CancelChildren | Wait
"""The result of a `Wait` for children is a list of their endings."""


@dataclass(eq=False, slots=True)
class Ask:
    key: Key
    order: int
    action: Action
    give: Callable[[JsonObject], None]
    """Takes its ending, which has `result` or `error`."""
    place: int
    """Among those with its key: a wait's ordinal, or a step's order."""
    is_open: bool = True


class Asks:
    def __init__(self) -> None:
        self.on_add: Callable[[Key], None] | None = None
        self._count = 0
        self._ordinals: Counter[Key] = Counter()
        self._steps: OrderedDict[Ask, None] = OrderedDict()
        self._waits: dict[Ask, Wait] = {}
        self._by_key: dict[Key, dict[int, Ask]] = {}
        self._added: dict[Ask, Wait] = {}
        self._dropped: list[Wait] = []

    def add(self, key: Key, action: Action, give: Callable[[JsonObject], None]) -> Ask:
        self._count += 1
        ask = Ask(key, self._count, action, give, self._count)
        if isinstance(action, Wait):
            if len(self._waits) == limits.WORKFLOW_WAITS:
                message = f"A workflow may wait for {len(self._waits):,} things at once."
                raise StepwellError(Code.WORKFLOW_TOO_LARGE, message)
            ask.place = self._ordinals[key]
            ask.action = replace(action, ordinal=ask.place, order=ask.order)
            self._waits[ask] = self._added[ask] = ask.action
            self._ordinals[key] += 1
        else:
            self._steps[ask] = None
        self._by_key.setdefault(key, {})[ask.place] = ask
        if self.on_add:
            self.on_add(key)
        return ask

    def remove(self, ask: Ask, is_settled: bool = False) -> None:
        """Harmless if it has been removed."""
        if not ask.is_open:
            return
        ask.is_open, alike = False, self._by_key[ask.key]
        del alike[ask.place]
        if not alike:
            del self._by_key[ask.key]
        if (wait := self._waits.pop(ask, None)) is None:
            del self._steps[ask]
        elif not (self._added.pop(ask, None) or is_settled):
            self._dropped.append(wait)

    def find(self, key: Key, ordinal: int = 0) -> Ask | None:
        """The first with this key. A wait with that ordinal goes before it."""
        if not (found := self._by_key.get(key)):
            return None
        first = next(iter(found.values()))
        return found.get(ordinal, first) if isinstance(first.action, Wait) else first

    def next_step(self) -> Ask | None:
        return next(iter(self._steps), None)

    def waits(self) -> list[Ask]:
        return list(self._waits)

    @property
    def is_empty(self) -> bool:
        return not self._by_key

    def take_changes(self, is_whole: bool, before: int | None) -> Waits | None:
        """What the writer has yet to hear of the waits. None if there is nothing to say."""
        if not (is_whole or self._waits or self._dropped):
            return None
        added, dropped = self._waits if is_whole else self._added, self._dropped
        self._added, self._dropped = {}, []
        return Waits(list(added.values()), [] if is_whole else dropped, is_whole, before)
