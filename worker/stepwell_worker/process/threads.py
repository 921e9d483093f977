"""Threads for code that may never return."""

import logging
import threading
from collections import deque
from collections.abc import Callable

log = logging.getLogger("stepwell.worker")

_IDLE_SECONDS = 60


class Threads:
    """Starts every job promptly, on as few daemon threads as that takes.

    A thread wakes one other before it begins a job, if more are waiting and none is on its way. So
    quick jobs follow each other on one thread, and a job that blocks holds up no other.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._jobs: deque[Callable[[], None]] = deque()
        self._idle: list[threading.Lock] = []
        self._is_one_coming = False
        self._is_closed = False

    def submit(self, job: Callable[[], None]) -> None:
        """`job` must not raise."""
        self._jobs.append(job)
        self._wake_one()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop().release()

    def _wake_one(self) -> None:
        with self._lock:
            if self._is_one_coming or not self._jobs:
                return
            self._is_one_coming = True
            if self._idle:
                self._idle.pop().release()
                return
        try:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        except RuntimeError as error:  # The jobs wait for a thread that has finished its own.
            self._is_one_coming = False
            log.error("worker.out_of_threads", extra={"fields": {"error": error}})

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        is_called = True
        while True:
            with self._lock:
                self._is_one_coming &= not is_called
                job = self._jobs.popleft() if self._jobs else None
                if job is None:
                    if self._is_closed:
                        return
                    self._idle.append(bell)
            if job:
                self._wake_one()
                job()
            elif not self._sleep(bell):
                return
            is_called = job is None
            del job

    def _sleep(self, bell: threading.Lock) -> bool:
        """Whether it was woken."""
        if bell.acquire(timeout=_IDLE_SECONDS):
            return True
        with self._lock:
            if is_idle := bell in self._idle:
                self._idle.remove(bell)
        return not is_idle and bell.acquire()
