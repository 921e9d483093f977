"""A Celery worker as a guest in another program's process.

Celery's signals belong to the whole process. A host's `worker_init` receiver must not be called for
a worker that the host never started. Signals about tasks are sent as usual: tracing needs them.
"""

from typing import Any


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
