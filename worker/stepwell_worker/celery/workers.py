"""Running a Celery worker for `stepwell.run_steps`, in this process."""

import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import cast

from stepwell_store.objects.bucket import Bucket
from stepwell_store.protocol.bus import BusError, CallersBus, Worker
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.celery.app import RUN_STEPS, App, celery_queue
from stepwell_worker.celery.internals import Controller, GuestController
from stepwell_worker.celery.pool import FiberPool
from stepwell_worker.process.loops import Loop
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.steps.claim import Supervisor
from stepwell_worker.steps.plan import Toolkit
from stepwell_worker.steps.runner import Runner


@dataclass(frozen=True)
class Share:
    """This process's part in a worker, which may have several."""

    worker: Worker
    slots: int
    on_ready: Callable[[], None]
    """Called before the first task is taken."""
    supervisor: Supervisor | None = None


@contextmanager
def run_threads(
    app: App,
    bus: CallersBus,
    toolkit: Toolkit,
    share: Share,
    shutdown: Shutdown,
    fatal: Callable[[StepwellError], None],
    bucket: Bucket | None,
) -> Iterator[None]:
    """Work in the background. Leaving the block waits for steps in flight, up to the grace time."""
    runner = Runner(bus, toolkit, shutdown, share.supervisor, bucket)
    _declare(app, runner.run)

    def on_ready() -> None:
        share.on_ready()
        # No sooner: in a reload, the old code would take the freed calls and put its limits back.
        runner.tell_limits(share.worker.queues)

    controller = _controller(app, share.worker.queues, share.slots, on_ready)

    def consume() -> None:
        controller.start()
        if not shutdown.has_begun():
            cause = f"{type(controller.fault).__name__}: {controller.fault}"
            fatal(StepwellError(Code.WORKER_FAILED, f"The worker cannot take tasks ({cause})."))

    def heartbeat() -> None:
        is_stopping = shutdown.has_begun()
        free = 0 if is_stopping else cast("FiberPool", controller.pool).free_slots
        worker = replace(share.worker, free_slots=free, is_stopping=is_stopping)
        _heartbeat(bus, worker, thread.is_alive() and not shutdown.is_retired)

    thread = threading.Thread(target=consume, name="stepwell-consumer", daemon=True)
    thread.start()
    heartbeats = Loop("heartbeats", heartbeat, pause=1)
    heartbeats.start()
    try:
        yield
    finally:
        if not shutdown.is_retired:
            shutdown.begin()
        if app.memory:
            app.memory.close()
        elif shutdown.is_retired:  # Or it would go on taking its successor's tasks, to drop them.
            cast("FiberPool", controller.pool).hold_consumer()
        runner.close()
        heartbeats.stop()
        heartbeats.join(1)
        _heartbeat(bus, share.worker, is_present=False)
        if app.memory:
            thread.join(5)


def _heartbeat(bus: CallersBus, worker: Worker, is_present: bool) -> None:
    with suppress(BusError):  # Celery reports the outage.
        bus.roster.heartbeat(worker, is_present)


def _declare(app: App, run: Callable[[str], None]) -> None:
    @app.task(name=RUN_STEPS, shared=False, lazy=False)
    def run_steps(queue: str) -> None:
        run(queue)


def _controller(
    app: App, queues: Sequence[str], slots: int, on_ready: Callable[[], None]
) -> Controller:
    return (GuestController if app.is_embedded else Controller)(
        app=app,
        hostname=f"stepwell-{os.getpid()}@{socket.gethostname()}",
        queues=[celery_queue(queue) for queue in queues],
        concurrency=slots,
        pool_cls=FiberPool,
        prefetch_multiplier=0,
        use_eventloop=False,
        without_heartbeat=True,
        without_gossip=True,
        without_mingle=True,
        ready_callback=lambda _: on_ready(),
    )
