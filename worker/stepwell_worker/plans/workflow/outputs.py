"""The `output_schema` of a workflow's model run: a JSON Schema, or a type."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.output_schemas import OutputSchema
from stepwell_worker.tools import results

_SCHEMA = results.Subject("The call of wf.agent", "output_schema", Code.WORKFLOW_INVALID_ARGUMENTS)


class Output:
    def __init__(self, given: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        if not isinstance(given, Mapping):
            try:
                if isinstance(given, str):  # pydantic would take it for a type's name.
                    raise TypeError
                self._adapter = TypeAdapter(given)
                given = self._adapter.json_schema()
            except (PydanticUserError, TypeError):
                problem = (
                    f"output_schema must be a dict or a type that JSON can hold, not {given!r}."
                )
                raise StepwellError(Code.WORKFLOW_INVALID_ARGUMENTS, problem) from None
        self.schema = results.to_json(dict(given), _SCHEMA)
        try:
            OutputSchema(self.schema)
        except StepwellError as error:
            raise StepwellError(Code.WORKFLOW_INVALID_ARGUMENTS, error.message) from None

    @property
    def identity(self) -> Json:
        """For a replay. A type's schema changes with its docstring, or with pydantic's release."""
        return self.schema if self._adapter is None else "type"

    def typed(self, answer: Any) -> Any:
        if self._adapter is None:
            return answer
        try:
            return self._adapter.validate_json(to_json(answer), by_name=True)
        except ValidationError as error:  # A validator's rule is in no schema.
            message = f"The model's answer does not fit output_schema: {error}"
            raise StepwellError(Code.MODEL_FAILED, message) from None
