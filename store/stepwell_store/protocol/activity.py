"""What has happened over time, as the API gives it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, TypedDict

from stepwell_store.protocol.resources import Count, Ordinal, Value, Wire


class ActivityBucket(TypedDict):
    """One stretch of time. Children count as runs, and a resumed run ends more than once."""

    start: Annotated[str, Wire(datetime)]
    submitted: Count
    completed: Count
    failed: Count
    cancelled: Count
    queued: Annotated[Count, "Runs that were waiting to start at its end."]
    running: Annotated[Count, "Runs that had started and not ended at its end, waiting or not."]
    requests: Annotated[Count, "To models."]
    inputTokens: Count
    outputTokens: Count


@dataclass(frozen=True)
class Activity(Value):
    """Backlog, throughput, failures and usage over a period."""

    bucket_seconds: Ordinal
    buckets: Annotated[list[ActivityBucket], "Oldest first, with no gaps. At most 121."]
