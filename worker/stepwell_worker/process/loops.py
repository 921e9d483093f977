"""Background threads that outlive a fault and never hold up the interpreter's exit."""

import gc
import logging
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from stepwell_store.protocol.bus import BusError

log = logging.getLogger("stepwell.loop")


class Loop:
    """Calls `turn` again and again until stopped. `turn` blocks, for a bounded time."""

    def __init__(self, name: str, turn: Callable[[], object], pause: float = 0) -> None:
        self.name = name
        self.turns = self.failures = 0
        self.error = ""
        """The last failure."""
        self._turn = turn
        self._pause = pause
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"stepwell-{name}", daemon=True)

    def start(self) -> "Loop":
        self._thread.start()
        return self

    def stop(self) -> None:
        self._stopping.set()

    def join(self, timeout: float | None = None) -> None:
        self._thread.join(timeout)

    def place(self) -> str:
        """The innermost function that its thread is in, and the file and line."""
        frame = sys._current_frames().get(self._thread.ident or 0)
        if frame is None:
            return "a thread that has ended"
        return f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{frame.f_lineno})"

    def _run(self) -> None:
        reported = None
        while not self._stopping.is_set():
            self.turns += 1
            try:
                self._turn()
            except Exception as error:
                self.error, self.failures = repr(error)[:300], self.failures + 1
                # An outage is logged when it begins, not at every try.
                if repr(error) != reported and not self._stopping.is_set():
                    self._report(error)
                reported = repr(error)
                self._stopping.wait(0.2)
            else:
                reported = None
                if self._pause:
                    self._stopping.wait(self._pause)

    def _report(self, error: Exception) -> None:
        fields = {"loop": self._thread.name, "error": error}
        if isinstance(error, BusError):
            log.warning("broker.waiting", extra={"fields": fields})
        else:
            log.error("loop.failed", extra={"fields": fields}, exc_info=error)


def relax_collector() -> None:
    """For a process of Stepwell's own, once started: stop rescanning what was imported."""
    gc.freeze()
    gc.set_threshold(10_000)
