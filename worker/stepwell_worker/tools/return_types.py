"""A stored result as the type that its function declares."""

import types
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.resources import decoded
from stepwell_worker.tools import callables


def as_returned(function: Callable[..., Any], stored: Json) -> Any:
    """Python enforces no hint, so a result that does not fit its own stays as JSON has it."""
    value, hint = decoded(stored), _return_hint(function)
    if hint is Any or type(value) is hint:
        return value
    with suppress(TypeError, ValueError, PydanticUserError):
        if adapter := _adapter(hint):
            return adapter.validate_python(value, strict=False, by_name=True)
    return value


def _return_hint(function: Callable[..., Any]) -> Any:
    source = callables.source_of(function)
    try:
        hint = source.__annotations__.get("return", Any) if source else Any
        if isinstance(hint, type) or hint is Any or source is None:
            return hint
        holder = types.SimpleNamespace(__annotations__={"hint": hint})
        return typing.get_type_hints(holder, source.__globals__, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


@lru_cache(maxsize=1024)
def _adapter(hint: Any) -> TypeAdapter[Any] | None:
    """None for a type that pydantic cannot build, such as a data frame."""
    try:
        return TypeAdapter(hint)
    except PydanticUserError:
        return None
