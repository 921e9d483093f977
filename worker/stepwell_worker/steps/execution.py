"""Calling users' code where it can be left behind: it may never return."""

import asyncio
import contextvars
import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from stepwell_worker.process import fibers
from stepwell_worker.process.fibers import Flag, Interrupted
from stepwell_worker.process.threads import Threads
from stepwell_worker.process.turns import Turns
from stepwell_worker.steps import tracebacks
from stepwell_worker.steps.event_loop import LoopName, SharedLoop, shared_loop, step_is_over
from stepwell_worker.steps.fork_guard import ExitIfForked

Result = TypeVar("Result")

BLOCKED_SECONDS = 20.0
"""How long a coroutine waits for its start before its step gives up the worker's slot."""


class LoopBlocked(Exception):
    """A coroutine was never started, as other code held the event loop. `place` says which."""

    def __init__(self, place: str) -> None:
        self.place = place


class TimedOut(Interrupted):
    """`stack` is where the code was at its deadline."""

    def __init__(self, stack: str | None) -> None:
        super().__init__(timed_out=True)
        self.stack = stack


class Executor:
    """For fibers to call. Functions run on reused threads. Coroutines share an event loop, so that
    a client made at a module's top level works in all of them, and hold no thread as they wait."""

    def __init__(self) -> None:
        self._threads = Threads("stepwell-tool")
        self._turns: Turns | None = None
        self._loops: dict[LoopName, SharedLoop] = {}

    def run(
        self,
        call: Callable[[], Any],
        finish: Callable[[Any], Result],
        timeout: float | None,
        loop: LoopName,
        *give_up: Flag,
    ) -> Result:
        """`finish` of what `call` returns, awaited if need be. Raises what they raise,
        `Interrupted` or `LoopBlocked`. Waiting for the event loop does not count as time used."""
        thread = 0

        def start() -> tuple[Awaitable[Any] | None, Any]:
            nonlocal thread
            thread = threading.get_ident()
            with ExitIfForked():
                value = call()
            return (value, None) if inspect.isawaitable(value) else (None, finish(value))

        deadline = time.monotonic() + (timeout or math.inf)
        try:
            work, result = self.run_in_thread(start, *give_up, until=deadline)
        except Interrupted as interrupted:
            if interrupted.timed_out:
                raise TimedOut(tracebacks.of_thread(thread)) from None
            raise
        if work is not None:
            value = self._await(work, deadline - time.monotonic(), self._loop(loop), give_up)
            result = self.run_in_thread(lambda: finish(value), *give_up)
        return result  # type: ignore[no-any-return]

    def run_in_thread(
        self, call: Callable[[], Result], *give_up: Flag, until: float = math.inf
    ) -> Result:
        return _result(self._start(call), give_up, until)  # type: ignore[no-any-return]

    def run_watched(
        self, call: Callable[[], None], may_go_on: Callable[[], bool], *give_up: Flag
    ) -> None:
        """On a thread. `may_go_on` is asked after each second that it takes."""
        if self._turns is None and (hub := fibers.own_hub()):
            self._turns = Turns(self._threads, hub)
        if self._turns:
            self._turns.take(call, may_go_on, *give_up)
            return
        results = self._start(call)
        while True:
            try:
                _result(results, give_up, time.monotonic() + 1)
                return
            except Interrupted as interrupted:
                if not (interrupted.timed_out and may_go_on()):
                    raise

    def _start(self, call: Callable[[], Any]) -> fibers.Queue:
        results, context = fibers.new_queue(), contextvars.copy_context()

        def job() -> None:
            try:
                results.put((context.run(call), None))
            except BaseException as error:
                results.put((None, error))

        self._threads.submit(job)
        return results

    def close(self) -> None:
        self._threads.close()
        while self._loops:
            self._loops.popitem()[1].release()

    def _await(
        self, work: Awaitable[Any], seconds: float, shared: SharedLoop, give_up: tuple[Flag, ...]
    ) -> Any:
        results = fibers.new_queue()
        unstarted = [work]  # Whichever thread pops it decides whether it runs.
        is_over = Flag()
        outside = step_is_over.set(is_over)
        task = asyncio.run_coroutine_threadsafe(_report(unstarted, results), shared.loop)
        step_is_over.reset(outside)
        try:
            try:
                started = _result(results, give_up, time.monotonic() + BLOCKED_SECONDS)
            except Interrupted as interrupted:
                is_withdrawn = _withdraw(unstarted)
                if not interrupted.timed_out:
                    raise
                if is_withdrawn:
                    shared.retire_if_hung()
                    raise LoopBlocked(shared.blocker()) from None
                started = _result(results, give_up, math.inf)
            return _result(results, (*give_up, shared.retired), started + seconds)
        except Interrupted as interrupted:
            if shared.retired.is_set:
                raise LoopBlocked(shared.blocker()) from None
            if interrupted.timed_out:
                raise TimedOut(tracebacks.of_coroutine(work)) from None
            raise
        finally:
            is_over.set()
            task.cancel()

    def _loop(self, name: LoopName) -> SharedLoop:
        if name not in self._loops or self._loops[name].retired.is_set:
            shared = shared_loop(name)
            shared.acquire()
            self._loops[name] = shared
        return self._loops[name]


async def _report(unstarted: list[Awaitable[Any]], results: fibers.Queue) -> None:
    """Gives two results: the time at which the work starts, and its own."""
    try:
        work = unstarted.pop()
    except IndexError:
        return
    results.put((time.monotonic(), None))
    try:
        with ExitIfForked():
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


def _result(results: fibers.Queue, give_up: tuple[Flag, ...], until: float) -> Any:
    value, error = fibers.wait(results, *give_up, until=until)
    if error is not None:
        raise error
    return value
