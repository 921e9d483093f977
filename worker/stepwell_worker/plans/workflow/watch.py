"""Stopping a workflow's body that spins or blocks, so that it costs only its own run."""

import ctypes
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from stepwell_worker.steps.event_loop import users_line

BODY_SECONDS = 20
"""How long a body may go without awaiting a step or a wait."""


class Stopped(BaseException):
    """Raised inside a body that has been given up on."""


class Watch:
    """Counts the seconds in which it was asked, so a pause of the whole process counts as one."""

    def __init__(self) -> None:
        self.place: str | None = None
        """Where the body was when it was stopped."""
        self._lock = threading.Lock()
        self._thread: int | None = None
        self._seconds = 0
        self._is_stopped = False

    def in_body(self, turn: Callable[[], None]) -> None:
        thread = threading.get_ident()
        with self._lock:
            if self._is_stopped:
                raise Stopped
            self._thread, self._seconds = thread, 0
        try:
            turn()
        finally:
            try:
                with self._lock:
                    self._thread = None
                    if self._is_stopped:
                        _meet_one()
            except Stopped:
                pass

    def may_go_on(self) -> bool:
        """To be asked once a second."""
        self._seconds += self._thread is not None
        return self._seconds < BODY_SECONDS

    def stop(self) -> None:
        """Python code stops at once, and a blocking call when it returns."""
        with self._lock:
            self._is_stopped = True
            if self._thread is not None:
                self.place = users_line(traceback.walk_stack(sys._current_frames()[self._thread]))
                _raise_in(self._thread)
                _meet_one()


def _raise_in(thread: int) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Stopped))


def _meet_one() -> None:
    """Takes back any `Stopped` that this thread has not met yet.

    Python 3.11 also keeps a flag for all threads until one meets such an exception. While that is
    up, code under a debugger or a coverage tool spins for ever. A blocked body still gets its own.
    """
    with suppress(Stopped):
        _raise_in(threading.get_ident())
