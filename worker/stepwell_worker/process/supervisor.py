"""Keeping work in child processes, so that a tool which kills its own stops nothing else.

A child is a new interpreter (see `child`), as a fork of a process with threads is not safe. Each
has a thread here that starts it, waits for it and replaces it.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.process import child
from stepwell_worker.process.forks import STOP_SIGNALS
from stepwell_worker.process.shutdown import Shutdown

log = logging.getLogger("stepwell.worker")

CHILD_COMMAND = [
    sys.executable,
    *subprocess._args_from_interpreter_flags(),  # type: ignore[attr-defined]  # -O, -W, -X
    *("-P", "-c", f"from {child.__name__} import main; main()"),
]

_PAUSE_AFTER_DEATH = 0.1
_PAUSES_AFTER_FAILED_STARTS = (0.5, 1, 2, 4)
SILENCE_SECONDS = 600
"""How long a child with claims may say nothing, as when a tool keeps the interpreter's lock."""
_IDLE_SECONDS = 5


@dataclass(frozen=True)
class Care:
    """What a supervisor does for its children, besides keeping them running."""

    vouch: Callable[[str, bool], None]
    """Tells the writer whether the holder of some claims is alive."""
    relay: Callable[[Sequence[socket.socket]], AbstractContextManager[None]] | None = None
    """Serves two sockets for as long as the child that has their other ends lives."""


class Crew:
    """`count` children that do the same work. Each is replaced if it dies.

    A child that cannot start begins `shutdown`, unless the crew `is_on_trial`. Its children then
    take no work until `engage`, and the first that fails to start leaves only its `failure`.
    """

    def __init__(
        self,
        work: Callable[[], child.Work],
        count: int,
        shutdown: Shutdown,
        care: Care,
        on_ready: Callable[[JsonObject], None],
        on_note: Callable[[object], None] = lambda _: None,
        is_on_trial: bool = False,
    ) -> None:
        self.work = work
        """Gives what the next child is to call, which must be picklable."""
        self.shutdown = shutdown
        self.care = care
        self.on_note = on_note
        self.is_on_trial = is_on_trial
        self.is_ready = self.is_retired = False
        self.failure: StepwellError | None = None
        self._on_ready = on_ready
        self._starting = count
        self._lock = threading.Lock()
        self._keepers = [_Keeper(self) for _ in range(count)]

    def start(self) -> None:
        for keeper in self._keepers:
            keeper.start()

    def engage(self) -> None:
        self.is_on_trial = False
        self.tell(child.GO)

    def retire(self) -> None:
        """Its children end when their steps have. This waits only until they take no more."""
        self.is_retired = True
        self.tell(child.RETIRE)
        self.shutdown.wait_for(
            lambda: all(keeper.has_retired or keeper.has_ended for keeper in self._keepers),
            child.EXIT_SECONDS,
        )

    def dismiss(self) -> None:
        """End a crew that is on trial, and so holds no run."""
        self.is_retired = True
        self.kill()

    def tell(self, order: str) -> None:
        for keeper in self._keepers:
            keeper.tell(order)

    def kill(self) -> None:
        for keeper in self._keepers:
            keeper.kill()

    def is_ending(self) -> bool:
        return self.is_retired or self.shutdown.has_begun()

    def has_ended(self) -> bool:
        return all(keeper.has_ended for keeper in self._keepers)

    def count_start(self, details: JsonObject) -> None:
        with self._lock:
            self._starting -= 1
            if not self._starting:
                self.is_ready = True
                self._on_ready(details)


@contextmanager
def supervise(crews: list[Crew], shutdown: Shutdown) -> Iterator[None]:
    """Start the crews, and have them and any that join the list follow `shutdown`.

    Any thread may enter this. Leaving waits for the children's own shutdowns, and raises the cause
    if one could not start.
    """
    relay = threading.Thread(
        target=_relay_shutdown, args=(crews, shutdown), name="stepwell-supervisor", daemon=True
    )
    for crew in crews:
        crew.start()
    relay.start()
    try:
        yield
    finally:
        shutdown.begin()
        relay.join()
    for crew in crews:
        if crew.failure and not crew.is_on_trial:
            raise crew.failure


def _relay_shutdown(crews: list[Crew], shutdown: Shutdown) -> None:
    def have_ended() -> bool:
        return all(crew.has_ended() for crew in crews.copy())

    shutdown.wait_for(shutdown.has_begun)
    for crew in crews.copy():
        crew.tell(child.BEGIN)
    shutdown.wait_for(lambda: have_ended() or shutdown.grace_is_over())
    for crew in crews.copy():
        crew.tell(child.HURRY)
    shutdown.wait_for(lambda: have_ended() or shutdown.is_over())
    shutdown.wait_for(have_ended, child.EXIT_SECONDS)
    for crew in crews.copy():
        crew.kill()
    shutdown.wait_for(have_ended, child.EXIT_SECONDS)


class _Keeper(threading.Thread):
    """Keeps one child running until its crew is ending."""

    def __init__(self, crew: Crew) -> None:
        super().__init__(name="stepwell-keeper", daemon=True)
        self._crew = crew
        self._care = crew.care
        self._shutdown = crew.shutdown
        self._has_started = False
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self.has_retired = self.has_ended = False

    def tell(self, order: str) -> None:
        with self._lock, suppress(OSError):
            if self._child:
                self._child[1].send(order)

    def kill(self) -> None:
        with self._lock:
            if self._child:
                self._child[0].kill()

    def run(self) -> None:
        # A child inherits the mask, so a signal to the whole group waits until it has a handler.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        crew = self._crew
        try:
            self._keep()
        except StepwellError as error:
            crew.failure = crew.failure or error
        except Exception as error:
            crew.failure = _cannot_start(f"{type(error).__name__}: {error}")
        finally:
            self.has_ended = True
            if not (crew.is_on_trial or crew.is_retired):
                self._shutdown.begin()
            self._shutdown.notify()

    def _keep(self) -> None:
        failures = 0
        while True:
            problem = self._run_child()
            if self._crew.is_ending():
                return
            if problem is None:
                failures, pause = 0, _PAUSE_AFTER_DEATH
            elif isinstance(problem, StepwellError) and not self._has_started:
                raise problem  # A mistake in the project, which whoever starts it has to mend.
            elif self._crew.is_on_trial:
                raise _cannot_start(str(problem))
            elif failures == len(_PAUSES_AFTER_FAILED_STARTS):
                raise _cannot_start(f"{problem} (tried {failures + 1} times)")
            else:
                failures, pause = failures + 1, _PAUSES_AFTER_FAILED_STARTS[failures]
                fields = {"error": problem, "pause": pause}
                log.error("worker.start_failed", extra={"fields": fields})
            if self._shutdown.wait_for(self._crew.is_ending, pause):
                return

    def _run_child(self) -> StepwellError | str | None:
        """See one child through its life. Gives the reason if it did not start."""
        holder = os.urandom(4).hex()
        with ExitStack() as stack:
            try:
                process, line = self._spawn(holder, stack)
            except OSError as error:
                return str(error)
            report: child.Report | None = None
            with suppress(EOFError, OSError):
                while isinstance(message := line.recv(), child.Note):
                    self._hear(message)
                report = message
                if isinstance(report, dict):
                    if not self._crew.is_on_trial:
                        self.tell(child.GO)
                    if not self._has_started:
                        self._has_started = True
                        self._crew.count_start(report)
                    self._stand_by(process, line, holder)
            status = process.wait()
        with self._lock:
            self._child = None
            line.close()
        if not isinstance(report, dict):
            return report or _ending(status)
        if not self._shutdown.has_begun():
            if not self._crew.is_retired or (status and not self._crew.is_on_trial):
                log.error("worker.died", extra={"fields": {"pid": process.pid, "status": status}})
            self._care.vouch(holder, False)
        return None

    def _hear(self, note: child.Note) -> None:
        if note.content == child.RETIRE:
            self.has_retired = True
            self._shutdown.notify()
        else:
            self._crew.on_note(note.content)

    def _stand_by(self, process: subprocess.Popen[bytes], line: Connection, holder: str) -> None:
        """Renew the child's claims whenever it is late in doing so, until it ends."""
        interval: float | None = None
        silence = 0.0  # Added up, so that a freeze of both processes counts for nothing.
        while process.poll() is None:
            if line.poll(1.5 * interval if interval else _IDLE_SECONDS):
                if isinstance(message := line.recv(), child.Note):
                    self._hear(message)
                else:
                    interval, silence = message, 0
            elif interval and (silence := silence + 1.5 * interval) < SILENCE_SECONDS:
                self._care.vouch(holder, True)
            elif interval:
                log.error("worker.frozen", extra={"fields": {"pid": process.pid}})
                process.kill()

    def _spawn(self, holder: str, stack: ExitStack) -> tuple[subprocess.Popen[bytes], Connection]:
        line, theirs = Pipe()
        with self._lock, theirs, ExitStack() as passed:
            sockets = []
            if self._care.relay:
                pairs = [socket.socketpair() for _ in range(2)]
                sockets = [passed.enter_context(other).fileno() for _, other in pairs]
                stack.enter_context(self._care.relay([own for own, _ in pairs]))
            process = subprocess.Popen(
                [*CHILD_COMMAND, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *sockets],
            )
            self._child = process, line
            with suppress(OSError):  # It has died already, which its status will tell.
                line.send((sys.path, holder, sockets))
                line.send(self._crew.work())
                if self._crew.is_ending():  # The order may have passed this keeper by.
                    line.send(child.BEGIN)
        return process, line


def _ending(status: int) -> str:
    if status < 0:
        return f"it was ended by signal {-status}, {signal.strsignal(-status)}"
    return f"it exited with status {status}"


def _cannot_start(cause: str) -> StepwellError:
    return StepwellError(
        Code.WORKER_CANNOT_START, f"The process that runs the tools cannot start: {cause}."
    )
