"""A supervised child's own side: it takes its work from the parent, and stops when told to."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TypeAlias

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.process import forks
from stepwell_worker.process.shutdown import Shutdown

GO, RETIRE, BEGIN, HURRY = "go", "retire", "begin", "hurry"
EXIT_SECONDS = 2

Report: TypeAlias = JsonObject | StepwellError | str
"""What a child says of itself when it has started, or else why it has not."""


@dataclass(frozen=True)
class Note:
    """What a child may say at any time. The supervisor passes it on."""

    content: object


class Parent:
    """The supervisor, as its child sees it."""

    holder: str
    """What the tokens of this process's claims start with."""
    sockets: list[int]
    """Further descriptors that the parent has passed."""

    def __init__(self, line: Connection) -> None:
        self._line = line
        self._has_reported = False
        self._may_go = threading.Event()
        self._sending = threading.RLock()
        self._pid = os.getpid()

    def relay_to(self, shutdown: Shutdown) -> None:
        """Have `shutdown` follow the parent's. Call it on the main thread, before slow work."""
        # Never `hurry`: the parent counts the signals, and one to the whole group reaches both.
        forks.handle_stop_signals(shutdown.begin)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, forks.STOP_SIGNALS)
        threading.Thread(
            target=self._listen, args=(shutdown,), name="stepwell-parent", daemon=True
        ).start()

    def ready(self, details: JsonObject) -> None:
        """Call it before any tool runs. A death after it is no failure to start.

        It returns when the parent lets this process take work.
        """
        self._report(details)
        self._may_go.wait()

    def expect_word(self, seconds: float | None) -> None:
        self._send(seconds)

    def note(self, content: object) -> None:
        if os.getpid() == self._pid:  # A tool's fork has no line, and may find the lock held.
            self._send(Note(content))

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self._line.send(message)

    def _report(self, report: Report) -> bool:
        """The parent reads only the first. Gives whether this was it."""
        is_first, self._has_reported = not self._has_reported, True
        if is_first:
            self._send(report)
        return is_first

    def _listen(self, shutdown: Shutdown) -> None:
        def retire() -> None:
            shutdown.retire()
            self.note(RETIRE)

        orders = {
            GO: self._may_go.set,
            RETIRE: retire,
            BEGIN: shutdown.begin,
            HURRY: shutdown.hurry,
        }
        with suppress(EOFError, OSError):
            while True:
                orders[self._line.recv()]()
                if not self._may_go.is_set():  # It holds no run, and an import may never end.
                    os._exit(0)
        os._exit(1)  # The parent was killed.


Work: TypeAlias = Callable[[Parent], None]


def main() -> None:
    from celery import platforms  # The supervisor, which imports this module, needs no Celery.

    # Linux alone has this. It works even while a tool holds the interpreter's lock.
    platforms.set_pdeathsig("SIGKILL")  # type: ignore[attr-defined]
    line = Connection(int(sys.argv.pop()))
    os.set_inheritable(line.fileno(), False)
    parent = Parent(line)
    status = 1
    try:
        sys.path[:], parent.holder, parent.sockets = line.recv()
        for descriptor in parent.sockets:
            os.set_inheritable(descriptor, False)
        with forks.withholding_descriptors(line.fileno(), *parent.sockets):
            work: Work = line.recv()
            work(parent)
        status = 0
    except StepwellError as error:
        if not parent._report(StepwellError(error.code, error.message)):
            raise
    except Exception as error:
        parent._report(traceback.format_exception_only(error)[-1].strip())
        raise
    finally:
        # A thread that a tool left behind must not keep this process from being replaced.
        timer = threading.Timer(EXIT_SECONDS, os._exit, (status,))
        timer.daemon = True
        timer.start()
    sys.exit(status)
