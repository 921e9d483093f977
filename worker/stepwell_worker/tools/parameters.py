"""A function's parameters as a JSON Schema, and JSON arguments as a call to it."""

import copy
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

from pydantic import (
    AliasPath,
    BaseModel,
    ConfigDict,
    PydanticUserError,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_worker.tools import byte_arguments, callables
from stepwell_worker.tools.context import Context

_PROBLEMS_SHOWN = 10
_JSON_KINDS = {dict: "an object", list: "an array", bytes: "bytes", type(None): "null"}


def bad_definition(name: str, problem: str) -> StepwellError:
    return StepwellError(Code.TOOL_INVALID_DEFINITION, f"The tool {name!r} {problem}.")


class Parameters:
    """What a tool takes. All reflection happens here, once, so that binding is one validation."""

    def __init__(self, tool_name: str, function: Callable[..., Any]) -> None:
        self._tool_name = tool_name
        # What a partial has bound may be a key or a client: a caller neither sees nor replaces it.
        self._bound = callables.bound_keywords(function)
        declared = _declared(tool_name, function, self._bound)
        self._contexts = [each.name for each in declared if each.annotation is Context]
        self._positional = [each.name for each in declared if each.kind is each.POSITIONAL_ONLY]
        # Fields are numbered, since a parameter may well be called `schema`, `json` or `_id`.
        fields = {
            f"field {number}": each
            for number, each in enumerate(declared)
            if each.annotation is not Context and each.kind is not each.VAR_KEYWORD
        }
        self._names = {key: each.name for key, each in fields.items()}
        self._is_open = any(each.kind is each.VAR_KEYWORD for each in declared)
        self._model, self.schema = _model_and_schema(tool_name, fields, self._is_open)
        self._keys = _keys(self._model)
        self._takes_bytes = byte_arguments.mentions_bytes(self.schema)
        self._by_any_name = _by_any_name(self._model, self.schema) if self._takes_bytes else {}

    @property
    def takes_context(self) -> bool:
        return bool(self._contexts)

    @property
    def names(self) -> list[str]:
        return list(self._names.values())

    def bind(
        self, function: Callable[..., Any], ctx: Context | None, arguments: JsonObject
    ) -> Callable[[], Any]:
        if not isinstance(arguments, dict):
            raise self._invalid([f"they must be a JSON object, not {_describe_value(arguments)}"])
        known, keywords, unknown = arguments, {}, []
        if not arguments.keys() <= self._keys:
            known = {key: value for key, value in arguments.items() if key in self._keys}
            keywords = {key: _copied(value) for key, value in arguments.items() if key not in known}
            unknown = [key for key in keywords if key in self._bound or not self._is_open]
        values = self._validated(known, unknown).__dict__
        for key, name in self._names.items():
            keywords[name] = values[key]
        for name in self._contexts:
            keywords[name] = ctx
        positional = [keywords.pop(name) for name in self._positional]
        return partial(function, *positional, **keywords)

    def _validated(self, arguments: JsonObject, unknown: list[str]) -> BaseModel:
        unknown_keys = [f"{quoted(key, 100)} is unknown" for key in unknown[: _PROBLEMS_SHOWN + 1]]
        while True:
            problems = self._try_validate(arguments)
            if not isinstance(problems, list):
                if unknown_keys:
                    raise self._invalid(unknown_keys)
                return problems
            # A null that the type does not take stands for the argument's default.
            nulls = {
                name
                for name in {problem["loc"][0] for problem in problems if problem["loc"]}
                if name in self.schema["properties"] and arguments.get(str(name), ...) is None
            }.difference(self.schema.get("required", ()))
            if not nulls:
                raise self._invalid(
                    [*map(_describe_problem, problems[: _PROBLEMS_SHOWN + 1]), *unknown_keys]
                )
            arguments = {name: value for name, value in arguments.items() if name not in nulls}

    def _try_validate(self, arguments: JsonObject) -> BaseModel | list[ErrorDetails]:
        """The arguments as Python values if they pass as such, or else as JSON.

        A strict type takes a date, an enum or a tuple from JSON only, and bytes from Python only.
        """
        # A result has a model's field names, so those pass beside its aliases, unless they are
        # in use for something else.
        for schema, by_name in (self._by_any_name, True), (self.schema, None):
            with suppress(ValueError):
                return self._model.model_validate(self._given(arguments, schema), by_name=by_name)
        try:
            given = self._given(arguments, self._by_any_name)
        except ValueError as error:
            raise self._invalid([str(error)]) from None
        as_json = _model_or_errors(self._model.model_validate_json, codec.dumps(arguments))
        if given == arguments:
            return as_json
        # Only Python can hand in the bytes, so JSON is left to vouch for the rest's strictness.
        relaxed = _model_or_errors(partial(self._model.model_validate, strict=False), given)
        if isinstance(as_json, BaseModel) or not isinstance(relaxed, BaseModel):
            return relaxed
        return byte_arguments.apart_from_bytes(as_json, arguments) or relaxed

    def _given(self, arguments: JsonObject, schema: JsonObject) -> Any:
        if self._takes_bytes:
            return byte_arguments.with_bytes(arguments, schema)
        return _copied(arguments)

    def _invalid(self, problems: list[str]) -> StepwellError:
        if len(problems) > _PROBLEMS_SHOWN:
            problems[_PROBLEMS_SHOWN:] = ["and more"]
        required = self.schema.get("required", ())
        names = [n if n in required else f"{n} (optional)" for n in self.schema["properties"]]
        return StepwellError(
            Code.TOOL_INVALID_ARGUMENTS,
            f"Invalid arguments for {self._tool_name}: {'; '.join(problems)}. "
            f"It takes {', '.join(names) or 'no arguments'}. Correct them and call it again.",
        )


class _SchemaWriter(GenerateJsonSchema):
    def bytes_schema(self, schema: Any) -> JsonObject:
        return copy.deepcopy(byte_arguments.BYTES_SCHEMA)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def emit_warning(self, kind: Any, detail: str) -> None:
        """A default that JSON cannot show is just left out of the schema."""


def _declared(tool_name: str, function: Callable[..., Any], bound: set[str]) -> list[Parameter]:
    """The parameters with their hints resolved; the context's hint is `Context` itself."""
    scope = {"Context": Context, **getattr(callables.source_of(function), "__globals__", {})}
    declared = []
    try:
        signature = callables.signature_of(function)
    except ValueError as error:
        raise bad_definition(tool_name, "has arguments bound that it does not take") from error
    for parameter in signature.parameters.values():
        if parameter.name in bound:
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            raise bad_definition(tool_name, f"takes *{parameter.name}. Take a list by name instead")
        hint = _hint(tool_name, parameter, scope)
        if hint == Context | None or (parameter.name == "ctx" and hint is Any):
            hint = Context
        declared.append(parameter.replace(annotation=hint))
    return declared


def _hint(tool_name: str, parameter: Parameter, scope: dict[str, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise bad_definition(
            tool_name,
            f"has a hint on {parameter.name!r} that cannot be resolved ({error}). "
            "Define or import that type at the top level of the module, above the tool",
        ) from error


def _model_and_schema(
    tool_name: str, fields: dict[str, Parameter], is_open: bool
) -> tuple[type[BaseModel], JsonObject]:
    # Dataclasses and typed dicts inherit this, so it must leave their fields as they are.
    config = ConfigDict(alias_generator=lambda key: fields[key].name if key in fields else key)
    definitions: dict[str, Any] = {
        key: (each.annotation, ... if each.default is each.empty else each.default)
        for key, each in fields.items()
    }
    try:
        model = create_model("Arguments", __config__=config, **definitions)
        schema = model.model_json_schema(schema_generator=_SchemaWriter)
    except PydanticUserError as error:
        if len(fields) > 1:
            for key, each in fields.items():
                _model_and_schema(tool_name, {key: each}, is_open)
        names = ", ".join(repr(each.name) for each in fields.values())
        raise bad_definition(
            tool_name,
            f"cannot take {names} from JSON ({error.message.splitlines()[0].split('. ')[0]}). "
            "Use JSON types, bytes, dates, enums, dataclasses or pydantic models",
        ) from error
    del schema["title"]
    return model, {"additionalProperties": is_open, **schema}


def _by_any_name(model: type[BaseModel], schema: JsonObject) -> JsonObject:
    """A schema that also has the fields of nested models under their own names."""
    named = model.model_json_schema(
        by_alias=False, ref_template="#/$defs/named {model}", schema_generator=_SchemaWriter
    )
    properties = dict(zip(schema["properties"], named["properties"].values(), strict=True))
    definitions = {f"named {name}": shape for name, shape in named.get("$defs", {}).items()}
    return {
        "anyOf": [schema, {"properties": properties}],
        "$defs": schema.get("$defs", {}) | definitions,
    }


def _keys(model: type[BaseModel]) -> set[str | int]:
    """Every name under which an argument can come."""
    aliases = [field.validation_alias for field in model.model_fields.values()]
    choices = [one for each in aliases for one in getattr(each, "choices", [each])]
    return {each.path[0] if isinstance(each, AliasPath) else each for each in choices}


def _copied(value: Json) -> Json:
    """A copy, so that a tool which changes its arguments does not change its next attempt's."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else value


def _model_or_errors(
    validate: Callable[..., BaseModel], given: object
) -> BaseModel | list[ErrorDetails]:
    try:
        return validate(given, by_name=True)
    except ValidationError as error:
        return error.errors(include_url=False, include_context=False)


def _describe_problem(problem: ErrorDetails) -> str:
    place = quoted(".".join(map(str, problem["loc"])), 100)
    match problem["type"]:
        case "missing":
            return f"{place} is required"
        case "extra_forbidden" | "unexpected_keyword_argument":
            return f"{place} is unknown"
        case "string_type":
            wanted = "must be text (a JSON string)"
        case "bytes_type":
            wanted = byte_arguments.BYTES_WANTED
        case _ if problem["msg"].startswith("Input should"):
            wanted = problem["msg"].removeprefix("Input ")
        case _:
            return f"{place}: {problem['msg'][:500]}"
    return f"{place} {wanted}, but is {_describe_value(problem['input'])}"


def _describe_value(value: object) -> str:
    """A value in JSON's terms, which are the ones that the caller used."""
    if isinstance(value, str):
        return f"the string {quoted(value, 60)}"
    if isinstance(value, int | float):
        return str(value).lower()
    return _JSON_KINDS.get(type(value), type(value).__name__)
