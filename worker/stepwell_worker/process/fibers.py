"""Fibers: plain functions that share one thread, each giving it up while it waits.

A Celery task is a plain function, and a worker may hold thousands that are all waiting. As fibers
they cost no thread each. Users' code never runs on one, since it could hold up all the others.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import Any, Protocol

import uvloop
from greenlet import getcurrent, greenlet

log = logging.getLogger("stepwell.worker")

_LOOK_AGAIN = object()
_IS_SET = attrgetter("is_set")
_LONGEST_WAIT_SECONDS = 86400


class Queue(Protocol):
    def put(self, item: Any, /) -> None: ...

    def get(self, *, timeout: float | None) -> Any: ...


class Hub:
    """The fibers' thread. Its event loop keeps all their deadlines."""

    def __init__(self) -> None:
        self.loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="stepwell-fibers", daemon=True)
        self._woken: deque[_FiberQueue] = deque()
        self._is_called = False
        self._thread.start()

    def spawn(self, function: Callable[[], object]) -> None:
        """Any thread may call it."""
        self.loop.call_soon_threadsafe(lambda: _Fiber(self, function).switch())

    def wake(self, queue: "_FiberQueue") -> None:
        """Any thread may call it. All that are woken meanwhile share one turn of the loop."""
        self._woken.append(queue)
        if not self._is_called:
            self._is_called = True
            with suppress(RuntimeError):  # The hub has closed, and its fibers are gone with it.
                self.loop.call_soon_threadsafe(self._resume_woken)

    def _resume_woken(self) -> None:
        self._is_called = False
        for _ in range(len(self._woken)):
            try:
                self._woken.popleft().resume()
            except Exception:  # It ended that fiber, and must not leave the others asleep.
                log.exception("fiber.failed")

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(1)

    def _run(self) -> None:
        try:
            self.loop.run_forever()
        finally:
            self.loop.close()


class _Fiber(greenlet):
    def __init__(self, hub: Hub, function: Callable[[], object]) -> None:
        super().__init__(function)
        self.hub = hub


class _FiberQueue:
    """A `SimpleQueue` for one fiber to wait on."""

    __slots__ = ("_fiber", "_is_waiting", "_items")

    def __init__(self, fiber: _Fiber) -> None:
        self._fiber = fiber
        self._items: list[Any] = []  # Few ever wait, and a deque is ten times the size.
        self._is_waiting = False

    def put(self, item: Any, /) -> None:
        self._items.append(item)
        self._fiber.hub.wake(self)

    def get(self, *, timeout: float | None) -> Any:
        if not self._items:
            loop = self._fiber.hub.loop
            timer = None if timeout is None else loop.call_later(timeout, self.resume)
            self._is_waiting = True
            self._fiber.parent.switch()  # type: ignore[union-attr]
            if timer:
                timer.cancel()
        if not self._items:
            raise Empty
        return self._items.pop(0)

    def resume(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            self._fiber.switch()


def own_hub() -> Hub | None:
    """None unless the caller is a fiber."""
    fiber = getcurrent()
    return fiber.hub if isinstance(fiber, _Fiber) else None


def new_queue() -> Queue:
    """One for the caller to `wait` on, be it a fiber or a thread. Any thread may put."""
    fiber = getcurrent()
    return _FiberQueue(fiber) if isinstance(fiber, _Fiber) else SimpleQueue()


class Flag:
    """Set once, from any thread. That ends every `wait` that names it."""

    __slots__ = ("is_set", "queues")

    def __init__(self) -> None:
        self.is_set = False
        self.queues: set[Queue] = set()

    def set(self) -> None:
        self.is_set = True
        for queue in self.queues.copy():
            queue.put(_LOOK_AGAIN)


class Interrupted(Exception):
    """A wait ended with nothing: at its deadline, or else by a flag."""

    def __init__(self, timed_out: bool) -> None:
        self.timed_out = timed_out


def wait(queue: Queue, *flags: Flag, until: float = math.inf) -> Any:
    """The queue's next item. `until` is a time of `time.monotonic`."""
    for flag in flags:
        flag.queues.add(queue)
    try:
        while not any(map(_IS_SET, flags)):
            left = None
            if until < math.inf:
                left = min(max(until - time.monotonic(), 0), _LONGEST_WAIT_SECONDS)
            try:
                if (item := queue.get(timeout=left)) is not _LOOK_AGAIN:
                    return item
            except Empty:
                if left == 0:
                    raise Interrupted(timed_out=True) from None
        raise Interrupted(timed_out=False)
    finally:
        for flag in flags:
            flag.queues.discard(queue)
