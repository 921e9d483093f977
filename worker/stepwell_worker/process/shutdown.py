"""A process's shutdown: the grace time, and then a little longer for handing runs back."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

_HAND_BACK_SECONDS = 3
_LONGEST_WAIT_SECONDS = 86400


class Shutdown:
    """It takes no lock, so a signal handler may begin or hurry it."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._ends_at = math.inf
        self._waiters: list[SimpleQueue[None]] = []
        self.is_retired = False

    def retire(self) -> None:
        """Take no new step. Steps in flight have all the time they need, until `begin`."""
        self.is_retired = True
        self.notify()

    def begin(self) -> None:
        """Take no new step. Steps in flight have the grace time to finish."""
        self._end_within(self._grace)

    def hurry(self) -> None:
        """End the grace time now."""
        self._end_within(0)

    def has_begun(self) -> bool:
        return self.is_retired or self._ends_at < math.inf

    def grace_is_over(self) -> bool:
        return time.monotonic() >= self._ends_at

    def is_over(self) -> bool:
        """Whether it is too late even for the receipts of hand-backs."""
        return time.monotonic() >= self._ends_at + _HAND_BACK_SECONDS

    def wait_for(self, condition: Callable[[], object], timeout: float = math.inf) -> bool:
        """Whether `condition` came true in time. It is tried at each stage, and on `notify`."""
        deadline = time.monotonic() + timeout
        woken: SimpleQueue[None] = SimpleQueue()
        self._waiters.append(woken)
        try:
            while True:
                now = time.monotonic()
                if (is_met := bool(condition())) or now >= deadline:
                    return is_met
                moments = deadline, self._ends_at, self._ends_at + _HAND_BACK_SECONDS
                seconds = min(moment for moment in moments if moment > now) - now
                with suppress(Empty):
                    woken.get(timeout=min(seconds, _LONGEST_WAIT_SECONDS))
        finally:
            self._waiters.remove(woken)

    def notify(self) -> None:
        """Have `wait_for` try its conditions again."""
        for woken in self._waiters.copy():
            woken.put(None)

    def _end_within(self, seconds: float) -> None:
        self._ends_at = min(self._ends_at, time.monotonic() + seconds)
        self.notify()
