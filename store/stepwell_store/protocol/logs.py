"""What an attempt has logged, as the API gives it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, TypedDict

from stepwell_store.protocol.resources import Ordinal, StepId, Value, Wire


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
