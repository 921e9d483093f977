"""What an attempt has logged, as the API gives it, and how it is cut to size."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, TypedDict

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.resources import Ordinal, StepId, Value, Wire

ATTEMPT_BYTES = 64 * 1024
"""The most that an `AttemptLog` takes as JSON."""
_TRACEBACK_BYTES = 48 * 1024
_FRAME_BYTES = 200
_GAP = " [… cut …] "


class LogRecord(TypedDict):
    timestamp: Annotated[str, Wire(datetime)]
    level: Annotated[str, "Such as `INFO`."]
    logger: str
    message: str


@dataclass(frozen=True)
class AttemptLog(Value):
    """One attempt's `logging` records, and the exception that ended it."""

    step_id: StepId
    attempt: Ordinal
    records: list[LogRecord]
    traceback: str | None
    truncated: Annotated[bool, "Whether some of it was cut."]


def fitted(records: Sequence[LogRecord], traceback: str | None, truncated: bool) -> JsonObject:
    """An `AttemptLog` less its step and attempt, with as many of the last records as fit."""
    kept = traceback and clip(traceback, _TRACEBACK_BYTES)
    room, start = ATTEMPT_BYTES - _FRAME_BYTES - len(codec.dumps(kept)), len(records)
    while start and (room := room - len(codec.dumps(records[start - 1])) - 1) >= 0:
        start -= 1
    truncated = truncated or start > 0 or is_clipped(kept or "")
    return {"records": list(records[start:]), "traceback": kept, "truncated": truncated}


def joined(first: JsonObject, second: JsonObject) -> JsonObject:
    """Two parts of one attempt's log, such as its tool's and its workflow's."""
    traceback = "\n".join(filter(None, (first["traceback"], second["traceback"]))) or None
    truncated = first["truncated"] or second["truncated"]
    return fitted(first["records"] + second["records"], traceback, truncated)


def clip(text: str, most: int) -> str:
    """Storable, and within so many bytes as JSON. It loses its middle, as both ends tell most."""
    half = most // 2
    while True:
        short = text if len(text) <= 2 * half else text[:half] + _GAP + text[-half:]
        short = short.encode(errors="backslashreplace").decode()
        if (size := len(codec.dumps(short))) <= most:
            return short
        half = min(half, len(text) // 2) * most // size - len(_GAP)


def is_clipped(text: str) -> bool:
    return _GAP in text
