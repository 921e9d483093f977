"""Calling users' code where it can be left behind: it may never return."""

import asyncio
import contextvars
import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

_CHECK_SECONDS = 0.1

_Result: TypeAlias = tuple[Any, BaseException | None]
_Job: TypeAlias = tuple[Callable[[], Any], SimpleQueue[_Result]]


class Abandoned(Exception):
    def __init__(self, timed_out: bool) -> None:
        self.timed_out = timed_out


class Executor:
    """Functions run on reused daemon threads. Coroutines share one event loop, so that a client
    made at a module's top level works in all of them."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(
        self, call: Callable[[], Any], timeout: float | None, give_up: Callable[[], bool]
    ) -> Any:
        """What `call` returns, awaited if need be. Raises what it raises, or `Abandoned`.

        With no timeout a function runs on this thread, which must itself be one put `aside`.
        """
        deadline = time.monotonic() + (timeout or math.inf)
        value = (
            self.aside(call, give_up, deadline) if timeout else contextvars.copy_context().run(call)
        )
        if not inspect.isawaitable(value):
            return value
        results: SimpleQueue[_Result] = SimpleQueue()
        task = asyncio.run_coroutine_threadsafe(_report(value, results), self._event_loop())
        try:
            return _wait(results, deadline, give_up)
        finally:
            task.cancel()

    def aside(
        self, call: Callable[[], Any], give_up: Callable[[], bool], deadline: float = math.inf
    ) -> Any:
        """Call on another thread, and wait for it until the deadline or `give_up`."""
        results: SimpleQueue[_Result] = SimpleQueue()
        context = contextvars.copy_context()
        self._thread().put((lambda: context.run(call), results))
        return _wait(results, deadline, give_up)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().put(None)
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _thread(self) -> SimpleQueue[_Job | None]:
        with suppress(IndexError):
            return self._idle.pop()
        jobs: SimpleQueue[_Job | None] = SimpleQueue()
        threading.Thread(target=self._work, args=(jobs,), name="stepwell-tool", daemon=True).start()
        return jobs

    def _work(self, jobs: SimpleQueue[_Job | None]) -> None:
        while job := jobs.get():
            try:
                result: _Result = job[0](), None
            except BaseException as error:
                result = None, error
            self._idle.append(jobs)
            job[1].put(result)
            del job, result

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """The shared loop, or a new one if a tool has blocked it: later steps must not wait."""
        with self._lock:
            if self._loop and not self._loop.is_closed():
                answered = threading.Event()
                self._loop.call_soon_threadsafe(answered.set)
                if answered.wait(5):
                    return self._loop
            loop = self._loop = asyncio.new_event_loop()
        threading.Thread(target=_spin, args=(loop,), name="stepwell-async", daemon=True).start()
        return loop


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    try:
        loop.run_forever()
    finally:
        loop.close()


async def _report(work: Awaitable[Any], results: SimpleQueue[_Result]) -> None:
    try:
        results.put((await work, None))
    except BaseException as error:  # `SystemExit` would otherwise stop the loop for everyone.
        results.put((None, error))


def _wait(results: SimpleQueue[_Result], deadline: float, give_up: Callable[[], bool]) -> Any:
    while True:
        left = deadline - time.monotonic()
        try:
            value, error = results.get(timeout=max(min(left, _CHECK_SECONDS), 0))
        except Empty:
            if left <= 0 or give_up():
                raise Abandoned(timed_out=left <= 0) from None
        else:
            if error is not None:
                raise error
            return value
