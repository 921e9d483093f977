"""The options of a message that Python gives in its own forms: a type, and paths.

Pydantic is imported on first use, so that the command line starts quickly.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, TypeAlias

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
    from stepwell_worker.tools import output_types

    return output_types.schema_of(given, Code.REQUEST_INVALID)


def typed(given: OutputSchema | None, output: Json, run_id: str) -> Any:
    if given is None or isinstance(given, Mapping):
        return output
    from stepwell_worker.tools import output_types

    return output_types.typed(given, output, f"The output of the run {run_id}")
