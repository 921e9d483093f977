"""A Celery worker as a guest in another program's process.

Celery's signals and task counters belong to the whole process. A host's `worker_init` or
`task_prerun` receiver must not be called for a worker that the host never started.
"""

import logging
from collections.abc import Callable
from typing import Any

from celery import Task, states
from celery.result import EagerResult

log = logging.getLogger("stepwell.worker")


class WithoutSignals:
    """Sets a `WorkController` up as Celery does, for a pool class and a known concurrency."""

    steps: Any

    def setup_instance(self: Any, *_: Any, **options: Any) -> None:
        self.pidfile, self.use_eventloop, self.steps = None, False, []
        self.ready_callback, self.options = options.pop("ready_callback"), options
        self.setup_queues(options.pop("queues"))
        self._conninfo = self.app.connection_for_read()
        self.blueprint = self.Blueprint(
            on_start=self.on_start, on_close=self.on_close, on_stopped=self.on_stopped
        )
        self.blueprint.apply(self, **options)

    def _send_worker_shutdown(self) -> None:
        pass


def _strategy(task: Any, app: Any, consumer: Any, **_: Any) -> Callable[..., None]:
    """Hands each message straight to the pool, past Celery's tracing, which sends the signals."""

    def run(*args: Any) -> None:
        try:
            task.run(*args)
        except Exception:
            log.exception("task.failed")

    def handle(message: Any, *_: Any) -> None:
        message.ack()
        consumer.pool.apply_async(run, message.decode()[0], callback=lambda _: None)

    return handle


class UntracedTask(Task):  # type: ignore[type-arg]
    Strategy = staticmethod(_strategy)  # type: ignore[assignment]

    def apply(self, args: Any = None, kwargs: Any = None, *_: Any, **__: Any) -> Any:
        """Run here and now. An exception is raised, as with `throw=True`."""
        return EagerResult(self.name, self.run(*args or (), **kwargs or {}), states.SUCCESS)
