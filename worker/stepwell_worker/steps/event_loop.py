"""The event loops on which a process runs its steps' coroutines."""

import asyncio
import atexit
import os
import sys
import threading
import traceback
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

from stepwell_worker.process.fibers import Flag
from stepwell_worker.steps.fork_guard import ForkGuard

LoopName: TypeAlias = Literal["tools", "models"]
"""Models' turns have a loop apart, so that they neither delay async tools nor wait on one."""

_PLUMBING = ("asyncio", "selectors", "stepwell_worker", "threading")

step_is_over: ContextVar[Flag | None] = ContextVar("stepwell_over", default=None)
"""Of the step that started the present task, or any task above it."""
_owners: WeakKeyDictionary[asyncio.Task[Any], Flag | None] = WeakKeyDictionary()


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The function, file and line of the first frame that is not Stepwell's or asyncio's."""
    for frame, line in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING:
            return f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}, line {line})"
    return None


class SharedLoop:
    """A semaphore or a client at a module's top level binds itself to the first loop that uses it.

    So the loop lasts as long as modules do, unless a tool that was given up on never lets go of it.
    Its thread runs only between `acquire` and the last `release`, so that a closed
    `stepwell.local()` leaves none behind.
    """

    def __init__(self, key: tuple[int, LoopName]) -> None:
        self._key = key
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(_guarded_task)
        self._lock = threading.Lock()
        self._users = 0
        self.retired = Flag()
        self._thread: threading.Thread | None = None

    def acquire(self) -> None:
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="stepwell-async", daemon=True)
                thread.start()
                self._thread = thread
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self.loop.call_soon_threadsafe(self.loop.stop)

    def blocker(self) -> str:
        """The function that has the loop at this moment, and its line. For any thread to call."""
        top = sys._current_frames().get(self._thread.ident or 0) if self._thread else None
        return users_line(reversed(list(traceback.walk_stack(top))) if top else ()) or "a callback"

    def retire_if_hung(self) -> None:
        """For a loop that is blocked: give it up if its blocker's step is over."""
        task = asyncio.current_task(self.loop)
        is_over = task and _owners.get(task)
        if is_over and is_over.is_set and _by_process.get(self._key) is self:
            _by_process.pop(self._key, None)
            self.retired.set()

    def _run(self) -> None:
        threads = ThreadPoolExecutor(thread_name_prefix="stepwell-to-thread")
        self.loop.set_default_executor(threads)
        while True:
            # asyncio lets these out of any task, after handing them to whoever awaits it.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
            with self._lock:
                if not self._users:
                    self._thread = None
                    break
        threads.shutdown(wait=False)


_by_process: dict[tuple[int, LoopName], SharedLoop] = {}


def shared_loop(name: LoopName) -> SharedLoop:
    """This process's own. A forked child leaves its parent's alone, as they share a selector."""
    key = os.getpid(), name
    return _by_process.get(key) or _by_process.setdefault(key, SharedLoop(key))


@atexit.register
def _close() -> None:
    for (pid, _), shared in _by_process.copy().items():
        if pid == os.getpid() and shared._thread is None:
            shared.loop.close()


def _guarded_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    guarded = ForkGuard(coroutine) if asyncio.iscoroutine(coroutine) else coroutine
    task = asyncio.Task(guarded, loop=loop, **options)
    _owners[task] = step_is_over.get()
    return task
