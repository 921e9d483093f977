"""The options of a message that Python gives in its own forms: a type, and paths.

Pydantic is imported on first use, so that the command line starts quickly.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, TypeAlias

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

Attachments: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
OutputSchema: TypeAlias = Any
"""A JSON Schema, or a type. Those such as `int | None` have no common class."""


def paths_of(attachments: Any) -> list[str]:
    is_many = isinstance(attachments, Iterable) and not (
        isinstance(attachments, str | bytes) or hasattr(attachments, "read")
    )
    return list(map(_path, attachments if is_many else [attachments]))


def _path(given: object) -> str:
    if isinstance(given, os.PathLike):
        return PurePath(given).as_posix()
    if isinstance(given, str):
        return given
    raise StepwellError(
        Code.REQUEST_INVALID,
        f"An attachment is a path in the workspace, not {type(given).__name__}. Write the file "
        "with client.threads.workspace(id).upload(path, source), and give that path.",
    )


def schema_of(given: OutputSchema) -> JsonObject:
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, str | bytes | os.PathLike):  # Pydantic would evaluate it as a type's name.
        raise _unusable("it is text or a path. Parse the JSON first")
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

    try:
        return TypeAdapter[Any](given).json_schema()
    except (PydanticUserError, PydanticUndefinedAnnotation, TypeError, ValueError) as error:
        raise _unusable(str(error).partition("\n")[0].partition(". ")[0][:300]) from None


def typed(given: OutputSchema | None, output: Json, run_id: str) -> Any:
    """A type's own validators are in no schema, so they may refuse what the server accepted."""
    if given is None or isinstance(given, Mapping):
        return output
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter[Any](given).validate_json(codec.dumps(output))
    except ValidationError as error:
        first = error.errors()[0]
        place = "/".join(map(str, first["loc"]))
        raise StepwellError(
            Code.MODEL_FAILED,
            f"The output of the run {run_id} fits its schema, but {error.title} refuses it at "
            f"/{place}: {first['msg']}. Tell the model that rule, in the field's description.",
        ) from error


def _unusable(problem: str) -> StepwellError:
    return StepwellError(
        Code.REQUEST_INVALID,
        f"output_schema is a JSON Schema as a dict, or a type that pydantic knows, but: {problem}.",
    )
