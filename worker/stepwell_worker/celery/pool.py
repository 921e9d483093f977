"""Celery's thread pool, as Stepwell needs it."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from celery.concurrency.base import BasePool, apply_target

from stepwell_worker.celery import internals


class ThreadPool(BasePool):
    """Holds its consumer up while every slot is busy, so that no task waits behind a slow one.

    Prefetch limits cannot do that here: a thread's acknowledgement does not wake the consumer.
    """

    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.task_join_will_block = internals.task_join_will_block()
        self._changed = threading.Condition()
        self._idle: list[SimpleQueue[tuple[Any, ...] | None]] = []
        self._busy = 0

    @property
    def free_slots(self) -> int:
        return int(self.limit - self._busy)

    def on_apply(
        self,
        target: Callable[..., Any],
        args: Any = None,
        kwargs: Any = None,
        callback: Any = None,
        accept_callback: Any = None,
        **_: Any,
    ) -> None:
        with self._changed:
            self._busy += 1
            jobs = self._idle.pop() if self._idle else self._new_slot()
            jobs.put((target, args, kwargs, callback, accept_callback))
            self._changed.wait_for(lambda: self._busy < self.limit)

    def on_stop(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy)
            while self._idle:
                self._idle.pop().put(None)

    def _new_slot(self) -> SimpleQueue[tuple[Any, ...] | None]:
        jobs: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()
        threading.Thread(target=self._work, args=(jobs,), name="stepwell-slot", daemon=True).start()
        return jobs

    def _work(self, jobs: SimpleQueue[tuple[Any, ...] | None]) -> None:
        self.app.set_current()  # For this thread alone: Celery finds the task through it.
        while job := jobs.get():
            try:
                apply_target(*job)
            finally:
                with self._changed:
                    self._busy -= 1
                    self._idle.append(jobs)
                    self._changed.notify_all()
