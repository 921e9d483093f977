"""A run's `outputSchema`. Its library is imported at the first use, since most runs have none."""

from itertools import islice
from typing import TYPE_CHECKING

from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

if TYPE_CHECKING:
    import jsonschema_rs

_PROBLEMS_TOLD = 10


class OutputSchema:
    """Raises `request.invalid` for a bad schema. A `$ref` to a URL or a file is never followed."""

    def __init__(self, schema: JsonObject) -> None:
        import jsonschema_rs

        try:
            self._validator = jsonschema_rs.validator_for(schema, offline=True)
        except jsonschema_rs.ValidationError as error:
            raise _unusable(_describe(error)) from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise _unusable(str(error)[:300]) from None

    def problems(self, value: Json) -> str | None:
        """How the value does not fit."""
        errors = islice(self._validator.iter_errors(value), _PROBLEMS_TOLD)
        return "; ".join(map(_describe, errors)) or None


def _unusable(problem: str) -> StepwellError:
    return StepwellError(Code.REQUEST_INVALID, f"`outputSchema` is not usable: {problem}.")


def _describe(error: "jsonschema_rs.ValidationError") -> str:
    place, text = "/".join(map(str, error.instance_path)), error.message
    if len(text) > 300:  # It starts with the value, and ends with the rule.
        text = f"{text[:100]}…{text[-200:]}"
    return f"at /{place[:200]}, {text}" if place else text
