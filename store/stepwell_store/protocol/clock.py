"""Times as the store keeps them (microseconds since the epoch), and IDs that sort by them."""

import os
import time
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1)
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", None) or getattr(time, "CLOCK_MONOTONIC", 0)


def now() -> int:
    return time.time_ns() // 1000


def elapsed() -> int:
    """Microseconds from an arbitrary start, whatever the date is set to. A suspend counts."""
    return time.clock_gettime_ns(_ELAPSED) // 1000


def span(seconds: float) -> int:
    """As microseconds. No wait is longer than a century."""
    return int(min(seconds, 100 * 365 * 86_400) * SECOND)


def iso(moment: int) -> str:
    return (_EPOCH + timedelta(microseconds=moment)).isoformat(timespec="microseconds") + "Z"


def from_datetime(moment: datetime) -> int:
    """A time with no zone is taken as UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH.replace(tzinfo=UTC)) // timedelta(microseconds=1)


def new_id(prefix: str) -> str:
    """Random, but led by the time, so that new rows land at the end of their index."""
    return f"{prefix}_{now() // 1000:011x}{os.urandom(9).hex()}"
