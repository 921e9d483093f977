"""Ending a child that a tool forked. It holds a copy of the worker, which it must not run."""

import os
import signal
import sys
import traceback
from collections.abc import Coroutine, Generator
from contextlib import suppress
from typing import Any, NoReturn

_CANNOT_AWAIT = (
    "A forked child cannot await on its parent's event loop. Give it its own with asyncio.run()."
)


class ExitIfForked:
    """A child forked inside the block exits at its end, as if the block were its whole program."""

    __slots__ = ("_parent",)

    def __enter__(self) -> None:
        self._parent = os.getpid()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if os.getpid() != self._parent:
            _exit(error)


class ForkGuard(Coroutine[Any, Any, Any]):
    """A task's coroutine. A child forked in it exits where it would return to the event loop,
    which would go on to run every other tool a second time."""

    def __init__(self, coroutine: Any) -> None:
        self._coroutine = coroutine

    def send(self, value: Any) -> Any:
        return self._resume(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._resume(self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        """asyncio and anyio read a task's name, frame and state from its coroutine."""
        return getattr(self._coroutine, name)

    def _resume(self, method: Any, *arguments: Any) -> Any:
        parent = os.getpid()
        try:
            awaited = method(*arguments)
        except BaseException as error:
            if os.getpid() != parent:
                _exit(None if isinstance(error, StopIteration) else error)
            raise
        if os.getpid() != parent:
            _exit(RuntimeError(_CANNOT_AWAIT))
        return awaited


def _exit(error: BaseException | None) -> NoReturn:
    """As the interpreter would, but without the exit handlers, which are the parent's."""
    status = 1
    try:
        code = error.code if isinstance(error, SystemExit) else error
        if code is None or isinstance(code, int):
            status = (code or 0) & 0xFF
        elif isinstance(error, SystemExit):
            print(code, file=sys.stderr)
        else:
            traceback.print_exception(error)
        for stream in sys.stdout, sys.stderr:
            with suppress(AttributeError, OSError, ValueError):  # It may be missing or closed.
                stream.flush()
        if isinstance(error, KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
    finally:
        os._exit(status)
