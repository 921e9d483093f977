"""Running a Celery worker for `stepwell.run_steps`, on threads or on processes."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, cast

from celery import signals
from celery.worker import WorkController, state

from stepwell_store.bus import Bus, BusError, Worker
from stepwell_worker.steps.runner import Runner, Toolkit
from stepwell_worker.steps.shutdown import Shutdown
from stepwell_worker.tasks import guest
from stepwell_worker.tasks.app import RUN_STEPS, App, celery_queue
from stepwell_worker.tasks.pool import ThreadPool
from stepwell_worker.threads import Loop

log = logging.getLogger("stepwell.worker")


class _Controller(WorkController):
    attend: Callable[[], None]

    def register_with_event_loop(self, hub: Any) -> None:
        """Celery often misses a child's death, and by itself looks again only after 5 s."""
        super().register_with_event_loop(hub)
        hub.call_repeatedly(0.25, cast("Any", self.pool).maintain_pool)
        hub.call_repeatedly(1, self.attend)

    def _shutdown(self, warm: bool = True) -> None:
        """Celery's own changes the default socket timeout of the whole process meanwhile."""
        if self.blueprint:
            self.blueprint.stop(self, terminate=not warm)


class _GuestController(guest.WithoutSignals, _Controller):
    pass


@contextmanager
def run_threads(
    app: App, bus: Bus, toolkit: Toolkit, queues: Sequence[str], slots: int, shutdown: Shutdown
) -> Iterator[None]:
    """Work in the background. Leaving the block waits for steps in flight, up to the grace time."""
    runner = Runner(bus, toolkit, shutdown)
    _declare(app, runner.run)
    worker = _controller(app, queues, slots, ThreadPool, prefetch_multiplier=0, use_eventloop=False)
    thread = threading.Thread(target=worker.start, name="stepwell-consumer", daemon=True)
    thread.start()
    attendance = Loop("attendance", lambda: _attend(bus, queues, slots, thread.is_alive()), pause=1)
    attendance.start()
    try:
        yield
    finally:
        shutdown.begin()
        if app.memory:
            app.memory.close()
        runner.close()
        attendance.stop()
        attendance.join(1)
        _attend(bus, queues, slots, is_present=False)
        if app.memory:
            thread.join(5)


def run_processes(
    app: App,
    connect: Callable[[], Bus],
    toolkit: Toolkit,
    queues: Sequence[str],
    slots: int,
    shutdown: Shutdown,
) -> None:
    """Work until SIGINT or SIGTERM. Call it on the main thread, before any other is started."""
    runner = cache(lambda: Runner(connect(), toolkit, shutdown))  # Made in each child.

    def run(queue: str) -> None:
        # A signal to the whole process group must not cut a step short.
        before = signal.signal(signal.SIGTERM, lambda *_: shutdown.begin())
        try:
            runner().run(queue)
        finally:
            signal.signal(signal.SIGTERM, before)

    def stop(*_: object) -> None:
        if not shutdown.has_begun():
            log.info("worker.stopping")
        shutdown.begin()
        state.should_stop = 0  # type: ignore[assignment]
        # Celery can wait for ever on a broker that is down. The children die with this process.
        timer = threading.Timer(shutdown.seconds_left() + 2, os._exit, (0,))
        timer.daemon = True
        timer.start()

    _declare(app, run)
    signals.setup_logging.connect(_keep_logging)
    worker = _controller(app, queues, slots, "prefork")
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    bus = connect()
    worker.attend = lambda: _attend(bus, queues, slots)
    worker.start()
    _attend(bus, queues, slots, is_present=False)
    if not shutdown.has_begun():
        raise SystemExit(1)


def _attend(bus: Bus, queues: Sequence[str], slots: int, is_present: bool = True) -> None:
    with suppress(BusError):  # Celery reports the outage.
        bus.attend(Worker(socket.gethostname(), os.getpid(), tuple(queues), slots), is_present)


def _keep_logging(**_: object) -> None:
    """While this signal has a receiver, Celery's children leave logging as they find it."""


def _declare(app: App, run: Callable[[str], None]) -> None:
    @app.task(name=RUN_STEPS, shared=False, lazy=False)
    def run_steps(queue: str) -> None:
        run(queue)


def _controller(
    app: App, queues: Sequence[str], slots: int, pool: object, **options: Any
) -> _Controller:
    fields = {"queues": ",".join(queues), "concurrency": slots}
    return (_GuestController if app.is_embedded else _Controller)(
        app=app,
        hostname=f"stepwell-{os.getpid()}@{socket.gethostname()}",
        queues=[celery_queue(queue) for queue in queues],
        concurrency=slots,
        pool_cls=pool,
        without_heartbeat=True,
        without_gossip=True,
        without_mingle=True,
        ready_callback=lambda _: log.info("worker.ready", extra={"fields": fields}),
        **options,
    )
