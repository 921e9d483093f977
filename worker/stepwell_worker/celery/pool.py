"""A Celery pool whose tasks are fibers."""

import threading
from collections.abc import Callable
from typing import Any

from celery.concurrency.base import BasePool, apply_target

from stepwell_worker.celery import internals
from stepwell_worker.process.fibers import Hub


class FiberPool(BasePool):
    """Holds its consumer up while every slot is busy, so that no task waits behind a slow one.

    Prefetch limits cannot do that here: a fiber's acknowledgement does not wake the consumer.
    """

    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.task_join_will_block = internals.task_join_will_block()
        self._changed = threading.Condition()
        self._busy = 0

    @property
    def free_slots(self) -> int:
        return int(self.limit - self._busy)

    def hold_consumer(self) -> None:
        """For good, from its next task on."""
        self.limit = 0

    def on_start(self) -> None:
        self._hub = Hub()
        self._hub.spawn(self.app.set_current)  # For that thread alone: Celery finds the task by it.

    def on_apply(
        self,
        target: Callable[..., Any],
        args: Any = None,
        kwargs: Any = None,
        callback: Any = None,
        accept_callback: Any = None,
        **_: Any,
    ) -> None:
        def work() -> None:
            try:
                apply_target(target, args, kwargs, callback, accept_callback)
            finally:
                with self._changed:
                    self._busy -= 1
                    self._changed.notify_all()

        with self._changed:
            self._busy += 1
            self._hub.spawn(work)
            self._changed.wait_for(lambda: self._busy < self.limit)

    def on_stop(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy)
        self._hub.close()
