"""Reading a request's query parameters."""

import re
from collections.abc import Sequence
from datetime import datetime

from starlette.requests import Request

from stepwell_store.protocol import clock
from stepwell_store.protocol.errors import Code, StepwellError, quoted

LARGEST = 2**62
METADATA_FILTERS = 20
FILTERS = (
    *("status", "threadId", "createdAfter", "metadata.<key>", "types"),
    *("glob", "path", "pattern", "since", "after", "cursor", "offset"),
)
"""Every parameter by which some list leaves entries out."""

_DIGITS = re.compile(r"[0-9]{1,19}")
_DECIMAL = re.compile(r"[0-9]{1,9}(\.[0-9]{0,20})?|\.[0-9]{1,20}")


def invalid(name: str, given: str, wanted: str, code: str = Code.REQUEST_INVALID) -> StepwellError:
    return StepwellError(code, f"`{name}` must be {wanted}, not {quoted(given, 60)}.")


def refuse_other_filters(request: Request, applied: Sequence[str]) -> None:
    """A caller who took a whole list for a filtered one might act on all of it."""
    for name, value in request.query_params.multi_items():
        kind = "metadata.<key>" if name.startswith("metadata.") else name
        if value and kind in FILTERS and kind not in applied:
            offer = ", ".join(f"`{each}`" for each in applied) or "no filter"
            message = f"This list cannot be narrowed by {quoted(name, 60)}. It takes {offer}."
            raise StepwellError(Code.REQUEST_INVALID, message)


def metadata(request: Request) -> dict[str, str]:
    query = request.query_params
    wanted = {name[9:]: query[name] for name in query if name.startswith("metadata.")}
    if len(wanted) > METADATA_FILTERS:
        message = f"Filter by at most {METADATA_FILTERS} metadata keys."
        raise StepwellError(Code.REQUEST_INVALID, message)
    return wanted


def whole_number(
    name: str, given: str, least: int = 0, most: int = LARGEST, code: str = Code.REQUEST_INVALID
) -> int:
    if _DIGITS.fullmatch(given.strip()) and least <= int(given) <= most:
        return int(given)
    span = f"from {least}" if most == LARGEST else f"from {least} to {most:,}"
    raise invalid(name, given, f"a whole number {span}", code)


def integer(request: Request, name: str, default: int, least: int = 0, most: int = LARGEST) -> int:
    given = request.query_params.get(name)
    return default if given is None else whole_number(name, given, least, most)


def limit(request: Request, default: int = 100) -> int:
    return integer(request, "limit", default, 1, 1000)


def cursor(request: Request, default: int) -> int:
    given = request.query_params.get("cursor")
    if not given:
        return default
    if not _DIGITS.fullmatch(given) or int(given) > LARGEST:
        raise invalid("cursor", given, "the `nextCursor` of an earlier page")
    return int(given)


def next_cursor(value: int | None) -> str | None:
    return None if value is None else str(value)


def seconds(request: Request, name: str, most: int) -> float:
    given = request.query_params.get(name, "0")
    if not _DECIMAL.fullmatch(given.strip()) or float(given) > most:
        raise invalid(name, given, f"a number of seconds from 0 to {most}")
    return float(given)


def choice(request: Request, name: str, choices: Sequence[str]) -> str | None:
    given = request.query_params.get(name)
    if given is None:
        return None
    if given.strip().lower() not in choices:
        raise invalid(name, given, f"one of {', '.join(choices)}")
    return given.strip().lower()


def wants_content(request: Request) -> bool:
    return choice(request, "content", ("true", "false")) != "false"


def moment(request: Request, name: str, default: int) -> int:
    given = request.query_params.get(name)
    if given is None:
        return default
    # The `+` of a zone arrives as a space unless it was escaped.
    text = re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", r"\1+", given.strip())
    try:
        return clock.from_datetime(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise invalid(name, given, "an ISO 8601 time such as 2030-01-31T09:00:00Z") from None
