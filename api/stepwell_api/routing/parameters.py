"""Parameters of a query or headers, each parsed as its schema says."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal

from starlette.requests import Request

from stepwell_api.http.requests import addressable
from stepwell_api.routing.answers import TEXT
from stepwell_store.protocol import clock
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted

LARGEST = 2**62
NUMBER: JsonObject = {"type": "integer", "minimum": 0, "maximum": LARGEST}
FROM_ZERO = NUMBER | {"default": 0}
FLAG: JsonObject = {"type": "boolean"}

_METADATA_FILTERS = 20
_NAME: JsonObject = TEXT | {"minLength": 1, "maxLength": 255}
_TRACEPARENT = re.compile(
    r"(?P<version>(?!ff)[0-9a-f]{2})-"
    r"(?P<context>(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?P<more>-.*)?"
)
_DIGITS = re.compile(r"[0-9]{1,19}")
_DECIMAL = re.compile(r"[0-9]{1,9}(\.[0-9]{0,20})?|\.[0-9]{1,20}")


@dataclass(frozen=True, eq=False)
class Parameter:
    """A handler takes one as `Annotated[type, parameter]`. Absent, it is its default or None."""

    name: str
    description: str
    schema: JsonObject = field(default_factory=TEXT.copy)
    parse: Callable[[str | None], Any] | None = None
    """In place of parsing by the schema."""
    _: KW_ONLY
    from_request: Callable[[Request], Any] | None = None
    """In place of `parse`, where the parameter's own text is not enough."""
    place: Literal["query", "header"] = "query"
    is_filter: bool = False
    """It leaves entries out of a list. Every list that does not take it refuses it."""
    errors: Sequence[Code] = ()
    """Those that it can cause, apart from `request.invalid`."""
    openapi: JsonObject = field(default_factory=dict)
    """Further fields of its description, such as `required`."""

    def read(self, request: Request) -> Any:
        if self.from_request:
            return self.from_request(request)
        if self.place == "header":
            given = request.headers.get(self.name)
        else:
            given = request.query_params.get(self.name) if request.scope["query_string"] else None
        if self.parse:
            return self.parse(given)
        return self.schema.get("default") if given is None else self._by_schema(given)

    def _by_schema(self, given: str) -> Any:
        name, schema, word = self.name, self.schema, given.strip().lower()
        if schema["type"] == "integer":
            return whole_number(name, given, schema["minimum"], schema["maximum"])
        if schema["type"] == "number":
            if not _DECIMAL.fullmatch(word) or float(word) > schema["maximum"]:
                raise invalid(name, given, f"a number of seconds from 0 to {schema['maximum']}")
            return float(word)
        if schema["type"] == "boolean" or "enum" in schema:
            if word not in (choices := schema.get("enum", ("true", "false"))):
                raise invalid(name, given, f"one of {', '.join(choices)}")
            return word if "enum" in schema else word == "true"
        if schema.get("format") == "date-time":
            return _moment(name, given)
        if "maxLength" in schema and not schema["minLength"] <= len(given) <= schema["maxLength"]:
            raise invalid(name, given, f"{schema['minLength']} to {schema['maxLength']} characters")
        return given


def invalid(name: str, given: str, wanted: str, code: Code = Code.REQUEST_INVALID) -> StepwellError:
    return StepwellError(code, f"`{name}` must be {wanted}, not {quoted(given, 60)}.")


def whole_number(
    name: str, given: str, least: int = 0, most: int = LARGEST, code: Code = Code.REQUEST_INVALID
) -> int:
    if _DIGITS.fullmatch(given.strip()) and least <= int(given) <= most:
        return int(given)
    span = f"from {least}" if most == LARGEST else f"from {least} to {most:,}"
    raise invalid(name, given, f"a whole number {span}", code)


def limit(default: int) -> Parameter:
    schema = NUMBER | {"minimum": 1, "maximum": 1000, "default": default}
    return Parameter("limit", "The most entries on a page. Large entries shorten it.", schema)


def cursor(start: int) -> Parameter:
    def parse(given: str | None) -> int:
        if given and (not _DIGITS.fullmatch(given) or int(given) > LARGEST):
            raise invalid("cursor", given, "the `nextCursor` of an earlier page")
        return int(given or start)

    return Parameter("cursor", "The `nextCursor` of the page before.", TEXT, parse, is_filter=True)


def next_cursor(value: int | None) -> str | None:
    return None if value is None else str(value)


def _moment(name: str, given: str) -> int:
    # The `+` of a zone arrives as a space unless it was escaped.
    text = re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", r"\1+", given.strip())
    try:
        return clock.from_datetime(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise invalid(name, given, "an ISO 8601 time such as 2030-01-31T09:00:00Z") from None


def _metadata(request: Request) -> dict[str, str]:
    query = request.query_params
    wanted = {name[9:]: query[name] for name in query if name.startswith("metadata.")}
    if len(wanted) > _METADATA_FILTERS:
        message = f"Filter by at most {_METADATA_FILTERS} metadata keys."
        raise StepwellError(Code.REQUEST_INVALID, message)
    return wanted


def tenant_name(given: str) -> str:
    """An empty one is refused too, so that a missing name never stands for all tenants."""
    with suppress(ValueError):
        if len(given) <= _NAME["maxLength"]:
            return addressable(given)
    wanted = "1 to 255 characters, not just dots, with no slash, control character or outer space"
    raise invalid("tenant", given, wanted)


def _traceparent(given: str | None) -> str | None:
    """As W3C Trace Context has it, a later version may add fields, and a bad header is ignored."""
    match = _TRACEPARENT.fullmatch(given.strip()) if given else None
    if match is None or (match["version"] == "00" and match["more"]):
        return None
    return f"00-{match['context']}"


METADATA = Parameter(
    "metadata.<key>",
    "Parameters such as `metadata.team=web`, each for a top-level key of `metadata`.",
    {
        "type": "object",
        "propertyNames": {"pattern": r"^metadata\."},
        "maxProperties": _METADATA_FILTERS,
    },
    from_request=_metadata,
    is_filter=True,
    openapi={"name": "metadata", "style": "form", "explode": True},
)
THREAD = Parameter(
    "threadId",
    "Only this thread's. A thread's token needs it.",
    is_filter=True,
    errors=[Code.THREAD_NOT_FOUND],
)
TENANT = Parameter(
    "tenant",
    "Only this tenant's.",
    _NAME,
    lambda given: None if given is None else tenant_name(given),
    is_filter=True,
)
TRACEPARENT = Parameter(
    "traceparent",
    "The W3C trace that the run joins. An invalid one is ignored.",
    parse=_traceparent,
    place="header",
)
CONTENT = Parameter("content", "Whether to include files' content.", FLAG | {"default": True})
LIMIT = limit(100)
OFFSET = Parameter("offset", "How many entries to skip.", FROM_ZERO, is_filter=True)
IF_NONE_MATCH = Parameter("If-None-Match", "The `ETag` of a copy that you have.", place="header")

MetadataFilter = Annotated[dict[str, str], METADATA]
TenantFilter = Annotated[str | None, TENANT]
Traceparent = Annotated[str | None, TRACEPARENT]
Limit = Annotated[int, LIMIT]
Before = Annotated[int, cursor(LARGEST)]
WithContent = Annotated[bool, CONTENT]
