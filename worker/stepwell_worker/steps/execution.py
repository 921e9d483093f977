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

from stepwell_worker.steps.event_loop import SharedLoop, shared_loop, step_is_over
from stepwell_worker.steps.fork_guard import exit_if_forked

_CHECK_SECONDS = 0.1
BLOCKED_SECONDS = 20.0
"""How long a coroutine waits for its start before its step gives up the worker's slot."""

_Result: TypeAlias = tuple[Any, BaseException | None]
_Job: TypeAlias = tuple[Callable[[], Any], SimpleQueue[_Result]]


class Abandoned(Exception):
    def __init__(self, timed_out: bool) -> None:
        self.timed_out = timed_out


class LoopBlocked(Exception):
    """A coroutine was never started, as other code held the event loop. `place` says which."""

    def __init__(self, place: str) -> None:
        self.place = place


class Executor:
    """Functions run on reused daemon threads. Coroutines share one event loop, so that a client
    made at a module's top level works in all of them."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._lock = threading.Lock()
        self._shared: SharedLoop | None = None

    def run(
        self, call: Callable[[], Any], timeout: float | None, give_up: Callable[[], bool]
    ) -> Any:
        """What `call` returns, awaited if need be. Raises what it raises, `Abandoned` or
        `LoopBlocked`. Waiting for the event loop does not count towards `timeout`.

        With no timeout a function runs on this thread, which must itself be from `run_in_thread`.
        """

        def guarded() -> Any:
            with exit_if_forked():
                return call()

        deadline = time.monotonic() + (timeout or math.inf)
        if timeout:
            value = self.run_in_thread(guarded, give_up, deadline)
        else:
            value = contextvars.copy_context().run(guarded)
        if not inspect.isawaitable(value):
            return value
        return self._await(value, deadline - time.monotonic(), give_up)

    def run_in_thread(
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
        with self._lock:
            if self._shared:
                self._shared.release()
            self._shared = None

    def _await(self, work: Awaitable[Any], seconds: float, give_up: Callable[[], bool]) -> Any:
        shared = self._shared_loop()
        results: SimpleQueue[_Result] = SimpleQueue()
        unstarted = [work]  # Whichever thread pops it decides whether it runs.
        is_over = threading.Event()
        outside = step_is_over.set(is_over)
        task = asyncio.run_coroutine_threadsafe(_report(unstarted, results), shared.loop)
        step_is_over.reset(outside)
        try:
            try:
                started = _wait(results, time.monotonic() + BLOCKED_SECONDS, give_up)
            except Abandoned as abandoned:
                is_withdrawn = _withdraw(unstarted)
                if not abandoned.timed_out:
                    raise
                if is_withdrawn:
                    shared.retire_if_hung()
                    raise LoopBlocked(shared.blocker()) from None
                started = _wait(results, math.inf, give_up)
            return _wait(results, started + seconds, lambda: give_up() or shared.is_retired)
        except Abandoned:
            if shared.is_retired:
                raise LoopBlocked(shared.blocker()) from None
            raise
        finally:
            is_over.set()
            task.cancel()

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

    def _shared_loop(self) -> SharedLoop:
        with self._lock:
            if self._shared is None or self._shared.is_retired:
                shared = shared_loop()
                shared.acquire()
                self._shared = shared
            return self._shared


async def _report(unstarted: list[Awaitable[Any]], results: SimpleQueue[_Result]) -> None:
    """Gives two results: the time at which the work starts, and its own."""
    try:
        work = unstarted.pop()
    except IndexError:
        return
    results.put((time.monotonic(), None))
    try:
        with exit_if_forked():
            value = await work
    except BaseException as error:
        results.put((None, error))
    else:
        results.put((value, None))


def _withdraw(unstarted: list[Awaitable[Any]]) -> bool:
    try:
        work = unstarted.pop()
    except IndexError:
        return False
    if inspect.iscoroutine(work):
        work.close()
    return True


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
