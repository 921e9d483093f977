"""A worker's shutdown, which its child processes see too."""

import mmap
import time

_HAND_BACK_SECONDS = 3


class Shutdown:
    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._ends_at = memoryview(mmap.mmap(-1, 8)).cast("d")  # Shared across a fork.

    def begin(self) -> None:
        """Take no new step. Steps in flight have the grace time to finish."""
        if not self.has_begun():
            self._ends_at[0] = time.monotonic() + self._grace

    def hurry(self) -> None:
        """End the grace time now."""
        self._ends_at[0] = min(self._ends_at[0] or float("inf"), time.monotonic())

    def has_begun(self) -> bool:
        return bool(self._ends_at[0])

    def grace_is_over(self) -> bool:
        return self.has_begun() and time.monotonic() >= self._ends_at[0]

    def seconds_left(self) -> float:
        """Until the worker stops waiting even for the receipts of its hand-backs."""
        return max(self._ends_at[0] + _HAND_BACK_SECONDS - time.monotonic(), 0)

    def is_over(self) -> bool:
        return self.has_begun() and not self.seconds_left()
