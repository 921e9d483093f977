"""A schedule, as the API gives it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import MEANINGS, Code, StepwellError
from stepwell_store.protocol.resources import Error, Value


@dataclass(frozen=True)
class Schedule(Value):
    """A run that is submitted at set times."""

    id: str
    cron: str | None
    at: datetime | None
    timezone: str
    run: Annotated[JsonObject, "The request that it submits."]
    overlap: Literal["skip", "queue"]
    paused: bool
    tenant: str | None
    created_at: datetime
    next_at: Annotated[datetime | None, "Null if it is paused, or will not fire again."]
    last_at: Annotated[datetime | None, "The last of its times that has come."]
    last_run_id: str | None
    problem: Annotated[Error | None, "Why its last time gave no run."]
    queued: Annotated[int, "How many of its times wait for its last run to end."] = 0


def refusal(error: StepwellError) -> StepwellError:
    """Of a schedule, given that of its `run`. A 404 would seem to be about the schedule."""
    if error.code == Code.TENANT_DELETING:
        return error
    code = error.code if MEANINGS[error.code].status == 400 else Code.REQUEST_INVALID
    return StepwellError(code, f"`run` would be refused ({error.code}): {error.message}")
