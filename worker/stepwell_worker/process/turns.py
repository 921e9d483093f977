"""Work that is nearly always brief, but may never return: a workflow's turns between its steps."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from stepwell_worker.process import fibers
from stepwell_worker.process.threads import Threads

_LOOK_SECONDS = 0.02
_ENDED, _STILL_GOING = object(), object()


class Turns:
    """For one hub's fibers. Their turns follow each other on one thread, and share one timer.

    A thread and a timer for each would cost more than most turns do. If one is slow, those behind
    it get threads of their own.
    """

    def __init__(self, threads: Threads, hub: fibers.Hub) -> None:
        self._threads = threads
        self._loop = hub.loop
        self._waiting: deque[tuple[Callable[[], None], fibers.Queue]] = deque()
        self._asked_at: dict[fibers.Queue, float] = {}
        self._is_served = self._has_timer = False

    def take(
        self, turn: Callable[[], None], may_go_on: Callable[[], bool], *give_up: fibers.Flag
    ) -> None:
        """`may_go_on` is asked after each second. Raises what `turn` does, or `Interrupted`."""
        news = fibers.new_queue()
        self._asked_at[news] = time.monotonic()
        self._waiting.append((turn, news))
        if not self._is_served:
            self._is_served = True
            self._threads.submit(self._serve)
        if not self._has_timer:
            self._has_timer = True
            self._loop.call_later(_LOOK_SECONDS, self._look)
        try:
            while (told := fibers.wait(news, *give_up)) is _STILL_GOING:
                if not may_go_on():
                    raise fibers.Interrupted(timed_out=True)
        finally:
            del self._asked_at[news]
        if told is not _ENDED:
            raise told

    def _serve(self) -> None:
        self._take_all()
        self._is_served = False
        self._take_all()  # Any that came just before the line above.

    def _take_all(self) -> None:
        with suppress(IndexError):
            while True:
                turn, news = self._waiting.popleft()
                try:
                    turn()
                except BaseException as error:
                    news.put(error)
                else:
                    news.put(_ENDED)

    def _look(self) -> None:
        now = time.monotonic()
        self._has_timer = bool(self._asked_at)
        if self._has_timer:
            self._loop.call_later(_LOOK_SECONDS, self._look)
        if any(now - since >= _LOOK_SECONDS for since in self._asked_at.values()):
            self._is_served = False
            for _ in range(len(self._waiting)):
                self._threads.submit(self._take_all)
        for news, since in self._asked_at.items():
            if now - since >= 1:
                self._asked_at[news] = now
                news.put(_STILL_GOING)
