"""Other threads' work on the writer's connection, which the commit loop does between batches."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from stepwell_store.protocol.bus import BusError

Result = TypeVar("Result")


class Errands:
    """Whoever submits one waits for it before submitting many more, so few are ever in line."""

    def __init__(self, nudge: Callable[[], None]) -> None:
        self._nudge = nudge
        self._line: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._is_closed = False

    def __bool__(self) -> bool:
        return bool(self._line)

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._line.append((work, future))
        if self._is_closed:
            future.cancel()
        else:
            with suppress(BusError):  # The commit loop looks anyway, four times a second.
                self._nudge()
        return future

    def do_one(self) -> None:
        if not self._line:
            return
        work, future = self._line.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    def close(self) -> None:
        self._is_closed = True
        for _, future in self._line.copy():
            future.cancel()
