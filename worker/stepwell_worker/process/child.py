"""A supervised child's own side: it takes its work from the parent, and stops when told to."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeAlias

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.process import forks
from stepwell_worker.process.shutdown import Shutdown

BEGIN, HURRY = "begin", "hurry"
EXIT_SECONDS = 2

Report: TypeAlias = JsonObject | StepwellError | str
"""What a child says of itself when it has started, or else why it has not."""


class Parent:
    """The supervisor, as its child sees it."""

    holder: str
    """What the tokens of this process's claims start with."""
    sockets: list[int]
    """Further descriptors that the parent has passed."""

    def __init__(self, line: Connection) -> None:
        self._line = line
        self._has_reported = False

    def relay_to(self, shutdown: Shutdown) -> None:
        """Have `shutdown` follow the parent's. Call it on the main thread, before slow work."""
        # Never `hurry`: the parent counts the signals, and one to the whole group reaches both.
        forks.handle_stop_signals(shutdown.begin)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, forks.STOP_SIGNALS)
        threading.Thread(
            target=self._listen, args=(shutdown,), name="stepwell-parent", daemon=True
        ).start()

    def ready(self, details: JsonObject) -> None:
        """Call it before any tool runs. A death after it is no failure to start."""
        self._report(details)

    def expect_word(self, seconds: float | None) -> None:
        with suppress(OSError):
            self._line.send(seconds)

    def _report(self, report: Report) -> bool:
        """The parent reads only the first. Gives whether this was it."""
        is_first, self._has_reported = not self._has_reported, True
        if is_first:
            with suppress(OSError):
                self._line.send(report)
        return is_first

    def _listen(self, shutdown: Shutdown) -> None:
        with suppress(EOFError, OSError):
            while True:
                {BEGIN: shutdown.begin, HURRY: shutdown.hurry}[self._line.recv()]()
                if not self._has_reported:  # It holds no run, and an import may never end.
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
