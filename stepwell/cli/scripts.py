"""A script or a schema as people type it into a file or into flags."""

import json
import math
import sys
from pathlib import Path

import typer

from stepwell.client.submissions import tool_call
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.output_schemas import OutputSchema


def steps_of(script: Path | None, tool: str | None, args: str | None) -> Json:
    """The script that `run` was given, or None if it was given other work."""
    if tool is not None:
        return [tool_call(tool.strip(), arguments_of(args))]
    return None if script is None else read_script(script)


def steps_over(
    paths: list[str], step: JsonObject, most: int = limits.STEP_WRITES
) -> list[JsonObject]:
    """Copies of a step that share out the paths, as many to each as it may take."""
    return [step | {"paths": paths[n : n + most]} for n in range(0, len(paths), most)]


def arguments_of(args: str | None) -> JsonObject:
    arguments = {} if args is None else parse(args, "--args")
    if not isinstance(arguments, dict):
        raise typer.BadParameter('give an object, as in {"path": "a.md"}.', param_hint="--args")
    return arguments


def read_schema(path: Path) -> JsonObject:
    """The JSON Schema in a file, or in standard input for `-`."""
    if str(path).lstrip().startswith("{"):
        raise _invalid("--output-schema takes a file. Save the schema, or give - and pipe it in.")
    try:
        schema = parse(_read(path), str(path))
    except OSError as error:
        raise _invalid(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(schema, dict):
        raise _invalid(f'{path} must hold a JSON Schema, such as {{"type": "integer"}}.')
    try:
        OutputSchema(schema)
    except StepwellError as error:
        raise _invalid(f"{path}: {error.message}") from None
    return schema


def read_script(path: Path) -> Json:
    """The steps in a file, or in standard input for `-`."""
    try:
        data = _read(path)
    except OSError as error:
        is_name = (
            isinstance(error, FileNotFoundError) and str(path).replace("-", "_").isidentifier()
        )
        hint = f" If it is a name, give --workflow {path} or --tool {path}." if is_name else ""
        raise _invalid(f"{path} cannot be read: {error.strerror}.{hint}") from None
    match parse(data, str(path)):
        case list() as steps:
            return steps
        case {"script": list() as steps, **rest} if not rest:
            return steps
    raise _invalid(
        f'{path} must hold a list of steps, such as [{{"type": "tool.call", "toolName": '
        '"list_files"}], or {"script": […]} with no other key.'
    )


def parse(data: str | bytes, source: str) -> Json:
    try:
        return json.loads(data, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise _invalid(f"{source} is not valid JSON at {place}: {error.msg}.") from None
    except UnicodeDecodeError:
        raise _invalid(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise _invalid(f"{source} cannot be sent: {error}.") from None


def _read(path: Path) -> bytes:
    return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"JSON has no number {text[:40]}")
    return number


def _invalid(message: str) -> StepwellError:
    return StepwellError(Code.REQUEST_INVALID, message)
