"""Every use of a private name of Celery or Kombu, each with its reason.

Read this file against their source before allowing a new minor version of either.
"""

import sys
from typing import Any

from celery import Celery, _state
from celery.backends.base import DisabledBackend
from celery.worker import WorkController
from kombu.transport import virtual


class PrivateApp(Celery):
    """An app that neither takes from nor gives to any other in the process."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        _state._deregister_app(self)  # type: ignore[attr-defined]  # Or `@shared_task` finds it.

    def _get_backend(self) -> DisabledBackend:
        """Celery's own would take the host program's from `CELERY_RESULT_BACKEND`."""
        return DisabledBackend(self)


def task_join_will_block() -> bool:
    """Celery copies a pool's value of this into a global, which belongs to the host program."""
    return bool(_state.task_join_will_block())  # type: ignore[attr-defined]


class Controller(WorkController):
    fault: BaseException | None = None

    def stop(self, *args: Any, **options: Any) -> None:
        """Celery calls this while it handles the error that ended its consumer."""
        self.fault = sys.exception()
        super().stop(*args, **options)

    def _shutdown(self, warm: bool = True) -> None:
        """Celery's own changes the default socket timeout of the whole process meanwhile."""
        if self.blueprint:
            self.blueprint.stop(self, terminate=not warm)


class GuestController(Controller):
    """A worker in another program's process, whose receivers of Celery's worker signals must not
    be called for it. Signals about tasks are sent as usual: tracing needs them."""

    steps: Any

    def setup_instance(self: Any, *_: Any, **options: Any) -> None:
        """As Celery's own, for a pool class and a known concurrency, less the signals."""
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


class Channel(virtual.Channel):
    """Kombu has a transport of one's own fill in these two."""

    do_restore = False

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        self.connection.broker.put(queue, message)  # type: ignore[attr-defined]

    def _size(self, queue: str) -> int:
        return int(self.connection.broker.depth(queue))  # type: ignore[attr-defined]


class Transport(virtual.Transport):
    """Kombu has no public way to learn which queues are consumed, or to hand their consumer a
    message, other than by its polling loop."""

    Channel = Channel

    def consumed_queues(self) -> list[str]:
        return list(self._callbacks or ())

    def deliver(self, queue: str, message: Any) -> None:
        self._deliver(message, queue)
