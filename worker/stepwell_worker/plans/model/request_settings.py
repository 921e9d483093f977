"""A model's `settings`: checked against its provider's own, and given Stepwell's defaults."""

import difflib
import json
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from stepwell_store.protocol.errors import quoted
from stepwell_worker.plans.model.config import ModelConfig

TIMEOUT_SECONDS = 600
_REFUSED = {
    "max_retries": "Stepwell retries a turn itself",
    "openai_background": "a turn is streamed",
}
# The form that compatible servers know. The library's own choice is a newer, top-level field.
_CACHE_ON_BLOCKS = {
    f"anthropic_cache_{part}": True for part in ("instructions", "tool_definitions", "messages")
}


def resolve(config: ModelConfig, model: Model[Any], is_elsewhere: bool) -> dict[str, Any]:
    """`is_elsewhere` if the server may only imitate the provider's."""
    declared = _declarations(model)
    for name, value in config.settings.items():
        if name in _REFUSED:
            raise config.refusal(f"the setting {quoted(name)} is not taken, as {_REFUSED[name]}")
        if name not in declared:
            close = difflib.get_close_matches(name.lower(), declared, n=1)
            hint = f" (the nearest is {quoted(close[0])})" if close else ""
            raise config.refusal(f"{config.provider} has no setting {quoted(name)}{hint}")
        if problem := _problem(declared[name], name, value):
            raise config.refusal(f"the setting {quoted(name)} has a bad value ({problem})")
    return {**_caching(config, is_elsewhere), **config.settings}


def _caching(config: ModelConfig, is_elsewhere: bool) -> dict[str, Any]:
    if "cache" in config.settings or _CACHE_ON_BLOCKS.keys() & config.settings.keys():
        return {}
    if is_elsewhere and config.family == "anthropic":
        return {} if "anthropic_cache" in config.settings else _CACHE_ON_BLOCKS
    if is_elsewhere and config.family == "openai":
        return {}  # Such servers cache by themselves, if at all.
    return {"cache": True}


def _declarations(model: Model[Any]) -> dict[str, type]:
    """The TypedDict that declares each setting. They stand beside the model's class and bases."""
    kinds: list[type] = []
    for base in type(model).__mro__:
        names = vars(sys.modules[base.__module__])
        own = names.get(f"{base.__name__}Settings")
        others = (kind for name, kind in names.items() if name.endswith("ModelSettings"))
        kinds += [own] if own else others
    return {name: kind for kind in (*kinds, ModelSettings) for name in kind.__annotations__}


def _problem(declaration: type, name: str, value: Any) -> str | None:
    # Some types exist only for type checkers, and the provider has the last word on those.
    with suppress(NameError, NotImplementedError, PydanticUserError):
        alone: Any = SimpleNamespace(__annotations__={name: declaration.__annotations__[name]})
        module = getattr(alone.__annotations__[name], "__forward_module__", None)
        hint = get_type_hints(alone, vars(sys.modules[module or declaration.__module__]))[name]
        adapter = TypeAdapter(list[hint], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
        try:
            adapter.validate_json(json.dumps([value]), strict=True, extra="forbid")
        except ValidationError as error:
            return "; ".join(dict.fromkeys(map(_describe, error.errors()[:4])))
    return None


def _describe(detail: Any) -> str:
    if detail["type"] in ("extra_forbidden", "missing"):
        state = "missing" if detail["type"] == "missing" else "unknown"
        return f"the key {quoted(str(detail['loc'][-1]))} is {state}"
    return str(detail["msg"]).replace("Input should", "it should")
