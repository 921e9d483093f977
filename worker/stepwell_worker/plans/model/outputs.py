"""The answer of a run that has an `outputSchema`.

The model gives it by calling a tool, which every provider can offer. JSON text is taken too.
"""

import re
from collections.abc import Container

from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.output_schemas import OutputSchema
from stepwell_worker.plans.model.tool_calls import decode_json_text, parse_arguments

DESCRIPTION = "Give the final answer. This ends your work, so call it last."
ACCEPTED = "The answer was accepted."
_WRAPPER = "answer"
_DEFINITIONS = ("$defs", "definitions")
# OpenAI and Anthropic refuse a tool that has one of these at the top of its schema.
_NOT_AT_TOP = ("anyOf", "oneOf", "allOf", "not", "enum", "const")
_VALUES = ("const", "enum", "default", "examples")
_BY_NAME = (*_DEFINITIONS, "properties", "patternProperties", "dependentSchemas")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def complaint(misfit: str) -> str:
    return f"Your answer does not fit the schema: {misfit}. Call the tool for the final answer."


class Output:
    def __init__(self, schema: JsonObject, taken_names: Container[str]) -> None:
        self._schema = OutputSchema(schema)
        self._takes_text = schema.get("type") == "string"
        self._is_wrapped = schema.get("type") != "object" or any(k in schema for k in _NOT_AT_TOP)
        self.parameters = _wrapped(schema) if self._is_wrapped else schema
        self.tool_name = "final_result"
        while self.tool_name in taken_names:
            self.tool_name += "_"
        self.instructions = f"When you have finished, give your answer by calling {self.tool_name}."

    def of_call(self, arguments: JsonObject) -> Json:
        if self._is_wrapped and _WRAPPER not in arguments:
            raise StepwellError(Code.TOOL_INVALID_ARGUMENTS, f"Give the answer as `{_WRAPPER}`.")
        value = self._unwrapped(arguments)
        if self._schema.problems(value):  # A list or an object may have come as JSON text.
            value = self._unwrapped(decode_json_text(arguments, self.parameters))
        if problems := self._schema.problems(value):
            message = f"The answer does not fit the schema: {problems}. Call again."
            raise StepwellError(Code.TOOL_INVALID_ARGUMENTS, message)
        return value

    def of_text(self, text: str) -> JsonObject:
        """Either `output`, or a `misfit` that says what is wrong."""
        text = text.strip()
        fenced = _FENCED.fullmatch(text)
        parsed = parse_arguments(f'{{"{_WRAPPER}": {fenced[1] if fenced else text}}}')
        values = [parsed[_WRAPPER]] if isinstance(parsed, dict) and len(parsed) == 1 else []
        if self._takes_text and text:
            values.append(text)
        problems = [self._schema.problems(value) for value in values]
        if None in problems:
            return {"output": values[problems.index(None)]}
        return {"misfit": problems[-1] if problems else "it is not JSON"}

    def _unwrapped(self, arguments: JsonObject) -> Json:
        return arguments[_WRAPPER] if self._is_wrapped else arguments


def _wrapped(schema: JsonObject) -> JsonObject:
    """Providers take only an object as a tool's arguments."""
    schema = _moved({key: value for key, value in schema.items() if key not in ("$schema", "$id")})
    inner = {key: value for key, value in schema.items() if key not in _DEFINITIONS}
    return {
        "type": "object",
        "properties": {_WRAPPER: inner},
        "required": [_WRAPPER],
        **{key: schema[key] for key in _DEFINITIONS if key in schema},
    }


def _moved(schema: Json) -> Json:
    """With its references to itself pointing into the wrapper. Definitions stay at the top."""
    if isinstance(schema, list):
        return [_moved(each) for each in schema]
    if not isinstance(schema, dict) or "$id" in schema:  # References under an ID start from it.
        return schema
    moved = dict(schema)
    for key, value in schema.items():
        if key == "$ref" and isinstance(value, str):
            start, *path = value.split("/")
            if start == "#" and not (path and path[0] in _DEFINITIONS):
                moved[key] = "/".join(["#/properties", _WRAPPER, *path])
        elif key in _BY_NAME and isinstance(value, dict):
            moved[key] = {name: _moved(each) for name, each in value.items()}
        elif key not in _VALUES:
            moved[key] = _moved(value)
    return moved
