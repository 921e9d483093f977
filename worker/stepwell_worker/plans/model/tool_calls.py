"""A model's tool calls: the IDs and names that providers take, and the arguments that it meant."""

import base64
import hashlib
import json
import logging
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.tools import results
from stepwell_worker.tools.declaration import Tool

log = logging.getLogger("stepwell.worker")


def new_call_id() -> str:
    """One that every provider takes: Mistral's rule is nine letters or digits."""
    return portable_call_id(uuid.uuid4().hex)


def portable_call_id(call_id: str) -> str:
    """The same on every turn, so that the provider's cache of the conversation stays valid."""
    if re.fullmatch(r"[A-Za-z0-9]{9}", call_id):
        return call_id
    return base64.b32encode(hashlib.sha256(call_id.encode()).digest()).decode()[:9]


def warn_of_refused_names(config: ModelConfig | None, tools: Iterable[Tool]) -> None:
    """Only a warning: scripts can call such a tool, and a run can leave it out."""
    is_gemini = config and (config.family == "google" or "gemini" in config.name.lower())
    if is_gemini and (advice := _name_advice(tools)):
        log.warning("model.tool_name_refused", extra={"fields": {"advice": advice}})


def check_names(config: ModelConfig, tools: Iterable[Tool]) -> None:
    """A gateway that speaks another format may rename the tools, so there it has the last word."""
    if config.family == "google" and (advice := _name_advice(tools)):
        raise StepwellError(Code.TOOL_INVALID_DEFINITION, advice)


def _name_advice(tools: Iterable[Tool]) -> str | None:
    """Gemini refuses a whole request if one tool's name begins with a digit or `-`."""
    names = [repr(tool.name) for tool in tools if tool.name[0] in "0123456789-"]
    if not names:
        return None
    return (
        f"Gemini cannot be offered {', '.join(names)}: a tool's name must begin with a letter or "
        "_. Change it with @tool(name=…), or give each run a `tools` list without it."
    )


def parse_arguments(given: Any) -> JsonObject | str:
    """The object, or else what is wrong with `given`."""
    try:
        value = _loads(given.strip() or "{}") if isinstance(given, str) else given
        if isinstance(value, str) and value.lstrip().startswith("{"):
            value = _loads(value)  # The server encoded what was JSON text already.
        if value is not None and not isinstance(value, dict):
            return "they are not an object"
        arguments: JsonObject = results.to_json(value or {})
    except ValueError as error:
        return f"they are not valid JSON ({error})"
    except (StepwellError, RecursionError):
        return (
            "they hold a lone surrogate or an integer of over 64 bits, or are too deep or too large"
        )
    return arguments


def decode_json_text(arguments: JsonObject, schema: JsonObject) -> Json:
    """With each list or object that came as JSON text decoded, where `schema` takes no string."""
    try:
        decoded = _decoded(arguments, [schema], schema.get("$defs", {}))
        return arguments if decoded == arguments else results.to_json(decoded)
    except (StepwellError, RecursionError):
        return arguments  # What could not be stored stays text, for the tool to refuse.


def _decoded(value: Json, schemas: list[Any], definitions: JsonObject) -> Json:
    """`value` may meet any one of `schemas`."""
    options = [option for each in schemas for option in _options(each, definitions)]
    if isinstance(value, str) and not _of_type(options, "string"):
        with suppress(ValueError):
            parsed = _loads(value)
            kind = "array" if isinstance(parsed, list) else "object"
            if isinstance(parsed, list | dict) and _of_type(options, kind):
                value = parsed
    if isinstance(value, dict) and (objects := _of_type(options, "object")):
        return {
            key: _decoded(item, [_property(each, key) for each in objects], definitions)
            for key, item in value.items()
        }
    if isinstance(value, list) and (arrays := _of_type(options, "array")):
        return [
            _decoded(item, [_item(each, index) for each in arrays], definitions)
            for index, item in enumerate(value)
        ]
    return value


def _options(schema: Any, definitions: JsonObject) -> list[JsonObject]:
    """`schema` with its references followed and its unions taken apart."""
    if isinstance(schema, bool):
        return [{}] if schema else []
    if reference := schema.get("$ref"):
        return _options(definitions.get(reference.removeprefix("#/$defs/"), True), definitions)
    if union := schema.get("anyOf") or schema.get("oneOf"):
        return [option for each in union for option in _options(each, definitions)]
    return [schema]


def _of_type(options: list[JsonObject], kind: str) -> list[JsonObject]:
    """`type` is a name or a list of names, and a schema without it takes every type."""
    return [each for each in options if kind in each.get("type", kind)]


def _property(schema: JsonObject, key: str) -> Any:
    if "properties" in schema:
        # One model of a union says nothing about a field that only another has.
        return schema["properties"].get(key, schema.get("additionalProperties", False))
    patterns = list(schema.get("patternProperties", {}).values())
    return {"anyOf": patterns} if patterns else schema.get("additionalProperties", True)


def _item(schema: JsonObject, index: int) -> Any:
    first, rest = schema.get("prefixItems", ()), schema.get("items", True)
    if isinstance(rest, list):  # A tuple, before draft 2020-12.
        first, rest = rest, schema.get("additionalItems", True)
    return first[index] if index < len(first) else rest


def _loads(text: str) -> Json:
    return json.loads(text, parse_constant=_no_constant)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
