"""A type as a model run's `output_schema`, for the clients and for `wf.agent`."""

import os
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError


def schema_of(kind: Any, refusal: Code) -> JsonObject:
    if isinstance(kind, str | bytes | os.PathLike):  # Pydantic would evaluate it as a type's name.
        problem = "it is text or a path. Parse the JSON first"
    else:
        try:
            return TypeAdapter[Any](kind).json_schema()
        except (PydanticUserError, PydanticUndefinedAnnotation, TypeError, ValueError) as error:
            problem = str(error).partition("\n")[0].partition(". ")[0][:300]
    raise StepwellError(
        refusal,
        f"output_schema is a JSON Schema as a dict, or a type that pydantic knows, but: {problem}.",
    )


def typed(kind: Any, answer: Json, subject: str) -> Any:
    """A type's own validators are in no schema, so they may refuse what the run accepted."""
    try:
        return TypeAdapter[Any](kind).validate_json(to_json(answer), by_name=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = "/".join(map(str, first["loc"]))
        raise StepwellError(
            Code.MODEL_FAILED,
            f"{subject} fits its schema, but {error.title} refuses it at /{place}: "
            f"{first['msg']}. Tell the model that rule, in the field's description.",
        ) from error
