"""The writer's threads, from start to shutdown."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from functools import partial
from pathlib import Path

from stepwell_store.apply.applier import Applier
from stepwell_store.apply.batch import Policy
from stepwell_store.db import database, gaps
from stepwell_store.db.database import Connection
from stepwell_store.objects.bucket import Bucket
from stepwell_store.protocol.bus import Bus, BusError
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import Receipt, Renew, Vouch
from stepwell_store.read import backlog
from stepwell_worker.celery.app import App, CeleryQueues
from stepwell_worker.process.loops import Loop
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.writer.collector import Collector, check_place
from stepwell_worker.writer.commits import Commits
from stepwell_worker.writer.dispatcher import Dispatcher
from stepwell_worker.writer.draining import DrainingInbox
from stepwell_worker.writer.errands import Errands
from stepwell_worker.writer.inbox import Inbox
from stepwell_worker.writer.leases import Leases
from stepwell_worker.writer.meter import Meter
from stepwell_worker.writer.packer import Packer
from stepwell_worker.writer.publisher import Publisher, ResultStream
from stepwell_worker.writer.queries import SLOW_THREADS, Queries
from stepwell_worker.writer.registration import Registration
from stepwell_worker.writer.run_spans import RunSpans
from stepwell_worker.writer.stalls import QueueWatch, Watchdog
from stepwell_worker.writer.takeover import Takeover
from stepwell_worker.writer.uploads import Uploads

log = logging.getLogger("stepwell.writer")


@contextmanager
def run_writer(
    path: Path,
    policy: Policy,
    bus: Bus,
    app: App,
    stream: ResultStream | None,
    fatal: Callable[[StepwellError], None],
    shutdown: Shutdown,
    bucket: Bucket | None,
) -> Iterator[None]:
    """Serve the database for the length of the block. It waits for the bus in the background.

    Leaving the block waits for the runs that workers hold, until `shutdown` is over.
    """
    with ExitStack() as stack:
        db = stack.enter_context(database.open_writer(path))
        check_place(db, bucket)
        applier, leases = Applier(db, policy), Leases(policy.lease_seconds)

        def reader() -> Connection:
            return stack.enter_context(closing(database.open_reader(path)))

        dispatcher = Dispatcher(reader(), stack.enter_context(closing(CeleryQueues(app))))
        registration = Registration(bus.roster, gaps.identity(db), path)
        queues = QueueWatch(reader(), bus.roster)
        watchdog = Watchdog(queues)
        takeover = Takeover(db, applier, bus)

        def prepare() -> bool:
            published = stream.end() if stream else 0
            # Asked again, since a copy that has taken over meanwhile puts the stream ahead too.
            if not registration.renew():
                return False
            takeover.finish(max(published, registration.epoch))
            if app.is_embedded:  # The workers that held these claims died with the last process.
                applier.apply([], backlog.live_claims(db))
            leases.update(dict.fromkeys(backlog.live_claims(db), True))
            registration.identity = gaps.identity(db)
            if not registration.renew():
                return False
            if stream:
                stream.write_as(registration.identity)
            registration.has_served = True
            return True

        gate = _Gate(registration, watchdog, fatal, prepare)
        writes = DrainingInbox(bus, db, shutdown)
        asked, renewals = Inbox(bus, "queries"), Inbox(bus, "leases")
        queries = Queries(asked)
        publisher = Publisher(reader(), stream) if stream else None
        meter, errands = Meter(db), Errands(writes.nudge)
        packer = Packer(reader(), applier, errands, meter.saved_bytes.inc)

        def on_events() -> None:
            packer.wake()
            if publisher:
                publisher.wake()

        def on_streamed(size: int) -> None:
            packer.wake()
            meter.streamed_bytes.inc(size)

        checkpointer = stack.enter_context(closing(database.Checkpointer(path)))
        uploads = Uploads(bus, applier, errands, checkpointer, on_streamed)
        spans = stack.enter_context(closing(RunSpans(reader())))
        commits = Commits(
            app, applier, writes, leases, dispatcher, registration, on_events, meter, errands, spans
        )
        with suppress(BusError):
            gate.renew()
        dispatch = Loop("dispatch", gate.guard(dispatcher.turn))
        loops = [
            Loop("registration", gate.renew, pause=0.25),
            Loop("commits", gate.guard(commits.turn)),
            dispatch,
            Loop("queries", gate.guard(partial(queries.take_turn, reader()))),
            *(
                Loop("slow-queries", partial(queries.take_slow_turn, reader()))
                for _ in range(SLOW_THREADS)
            ),
            Loop("leases", gate.guard(lambda: _serve_renewals(renewals, leases))),
            Loop("uploads", gate.guard(uploads.turn)),
            Loop("packer", gate.guard(packer.turn)),
            Loop("metrics", gate.guard(lambda: bus.roster.report(meter.exposition())), pause=0.5),
            Loop("queue-watch", gate.guard(queues.look), pause=1),
        ]
        if publisher:
            loops.append(Loop("publisher", gate.guard(publisher.turn)))
        watchdog.watch(loops)
        if bucket:  # Neither watched nor joined: an object store's outage is no stall of ours.
            collector = Collector(bucket, policy.storage_grace_seconds, applier, errands)
            stack.callback(collector.stop)
            stack.callback(Loop("collector", gate.guard(collector.turn)).start().stop)
        for loop in loops:
            loop.start()
        try:
            yield
        finally:
            shutdown.begin()
            writes.refuse_claims()
            dispatch.stop()
            if gate.is_open() and not app.is_embedded:  # Embedded, the workers have stopped.
                gate.announce_stop()
                if not writes.wait_until_drained():
                    log.warning("writer.left_claims")
            for loop in loops:
                loop.stop()
            dispatcher.wake()
            queries.nudge()
            on_events()
            packer.stop()
            errands.close()
            with suppress(BusError):
                for inbox in (writes, asked, renewals, uploads.inbox) if gate.is_open() else ():
                    inbox.nudge()
            for loop in loops:
                loop.join()
            if gate.is_open():
                registration.withdraw()
                with suppress(BusError):
                    commits.drain(seconds=5)
                    if publisher:
                        publisher.publish()


class _Gate:
    """Keeps the writer off the bus unless the namespace is its own."""

    def __init__(
        self,
        registration: Registration,
        watchdog: Watchdog,
        fatal: Callable[[StepwellError], None],
        prepare: Callable[[], bool],
    ) -> None:
        self._registration = registration
        self._watchdog = watchdog
        self._prepare = prepare
        self._fatal = fatal
        self._open = threading.Event()
        self.is_open = self._open.is_set
        self._is_stopping = False

    def announce_stop(self) -> None:
        """Have the API refuse requests. `Commits` would clear a problem on its own registration."""
        registration = copy(self._registration)
        registration.problem = "The writer is stopping"
        self._registration, self._is_stopping = registration, True

    def renew(self) -> None:
        try:
            stall = None if self._is_stopping else self._watchdog.stall()
            is_ours = self._registration.renew(stall)
            if is_ours and not self._registration.has_served:  # Before the first commit.
                is_ours = self._prepare()
        except BusError:
            self._watchdog.forget()  # In an outage every loop fails, and the cause is known.
            raise
        except StepwellError as error:
            is_ours = False
            self._fatal(error)
        if not is_ours:
            self._open.clear()
        elif not self.is_open():
            self._open.set()
            log.info("writer.ready")

    def guard(self, turn: Callable[[], None]) -> Callable[[], None]:
        return lambda: turn() if self.is_open() or self._open.wait(0.25) else None


def _serve_renewals(inbox: Inbox, leases: Leases) -> None:
    try:
        for request in inbox.take(0.2):
            match request.body:
                case Renew(tokens):
                    inbox.answer([(request, Receipt(leases.renew(tokens)))])
                case Vouch(holder, is_alive):
                    leases.vouch(holder, is_alive)
    except BusError:
        leases.bus_failed()
        raise
    leases.bus_answered()
