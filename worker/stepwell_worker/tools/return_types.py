"""A stored result as the type that its function declares."""

import types
import typing
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import PydanticUserError, TypeAdapter

from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.resources import decoded
from stepwell_worker.tools import callables

_HINTS: WeakKeyDictionary[Callable[..., Any], tuple[Any, TypeAdapter[Any] | None]] = (
    WeakKeyDictionary()
)
_shared_adapter = lru_cache(maxsize=1024)(TypeAdapter[Any])
"""A closure is a new function at each step, but has the same hint."""


def as_returned(function: Callable[..., Any], stored: Json) -> Any:
    """Python enforces no hint, so a result that does not fit its own stays as JSON has it."""
    value, source = decoded(stored), callables.source_of(function)
    if source is None or "return" not in source.__annotations__:
        return value
    if (known := _HINTS.get(source)) is None:
        hint = _evaluated(source)
        known = _HINTS[source] = hint, _adapter(hint)
    hint, adapter = known
    if adapter is None or type(value) is hint:
        return value
    try:
        return adapter.validator.validate_python(value, strict=False, by_name=True)
    except (TypeError, ValueError, PydanticUserError):
        return value


def _evaluated(source: Callable[..., Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"hint": source.__annotations__["return"]})
    try:
        return typing.get_type_hints(holder, source.__globals__, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def _adapter(hint: Any) -> TypeAdapter[Any] | None:
    """None for `Any`, and for a type that pydantic cannot build, such as a data frame."""
    try:
        return None if hint is Any else _shared_adapter(hint)
    except (TypeError, ValueError, PydanticUserError):
        return None
