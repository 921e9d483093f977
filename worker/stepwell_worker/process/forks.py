"""What a forked child gives up at once, as when a tool uses `multiprocessing`.

A fork copies signal handlers and open files. With the handlers, the child would ignore the SIGTERM
by which its pool ends it. With the files, it would keep a dead server's port, locks and clients.
"""

import io
import os
import signal
import socket
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from stepwell_worker.process.log_context import step_fields

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_withheld: list[Callable[[int, os.stat_result], bool]] = []
_handlers: list[Callable[..., None]] = []
_forking = threading.local()


def handle_stop_signals(handler: Callable[[], None]) -> None:
    """Call `handler` on SIGINT and SIGTERM, in this process and in none of its forks."""
    _handlers[:] = [lambda *_: handler()]
    for number in STOP_SIGNALS:
        signal.signal(number, _handlers[0])


def withholding_sockets(listener: socket.socket) -> AbstractContextManager[None]:
    """Keep the listener, and the connections that it accepts, from forked children."""
    family, address = listener.family, listener.getsockname()

    def matches(descriptor: int, status: os.stat_result) -> bool:
        if not stat.S_ISSOCK(status.st_mode):
            return False
        with socket.socket(fileno=os.dup(descriptor)) as found:
            if (found.family, found.type) != (family, socket.SOCK_STREAM):
                return False
            name = found.getsockname()
        if family == socket.AF_UNIX:
            return bool(name == address)
        return name[1] == address[1] and address[0] in (name[0], "0.0.0.0", "::")

    return _withholding(matches)


def withholding_files(folder: Path, pattern: str) -> AbstractContextManager[None]:
    """Keep the files that match the glob, and so the locks on them, from forked children."""

    def matches(_: int, status: os.stat_result) -> bool:
        return stat.S_ISREG(status.st_mode) and any(
            _is_file(path, status) for path in folder.glob(pattern)
        )

    return _withholding(matches)


def withholding_descriptors(*own: int) -> AbstractContextManager[None]:
    return _withholding(lambda descriptor, _: descriptor in own)


def _is_file(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), status)
    except OSError:
        return False


@contextmanager
def _withholding(matches: Callable[[int, os.stat_result], bool]) -> Iterator[None]:
    _withheld.append(matches)
    try:
        yield
    finally:
        with suppress(ValueError):  # A forked child has emptied its copy of the list.
            _withheld.remove(matches)


def _before_fork() -> None:
    """Python drops a signal that reaches the child before `_in_child` does, so it has to wait."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _restore_mask() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    try:
        # A program that embeds Stepwell keeps its handlers in the forks that it makes itself.
        if _handlers or step_fields.get():
            _reset_signals()
            _reset_output()
        if _withheld:
            _release_descriptors()
    finally:
        _handlers.clear()
        _withheld.clear()
        _restore_mask()


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)  # Or the parent's event loop takes the child's signals for its own.
    if callable(signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if callable(signal.getsignal(signal.SIGTERM)):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _reset_output() -> None:
    """Another thread may have held a stream's lock at the fork. `__init__` makes a new lock."""
    for stream in (sys.stdout, sys.stderr):
        buffer = getattr(stream, "buffer", None)
        if type(buffer) is io.BufferedWriter and not buffer.closed:
            io.BufferedWriter.__init__(buffer, buffer.raw)


def _release_descriptors() -> None:
    """Each is pointed at /dev/null and not closed, as the object that owns it may yet close it."""
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)  # Or looking at a socket makes the parent's non-blocking.
    null = os.open(os.devnull, os.O_RDWR)
    for path in list(Path("/dev/fd").iterdir()):
        descriptor = int(path.name)
        with suppress(OSError):
            status = os.fstat(descriptor)
            if any(matches(descriptor, status) for matches in _withheld):
                os.dup2(null, descriptor, inheritable=False)
    os.close(null)
    socket.setdefaulttimeout(timeout)


os.register_at_fork(before=_before_fork, after_in_parent=_restore_mask, after_in_child=_in_child)
