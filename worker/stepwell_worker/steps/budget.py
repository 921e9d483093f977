"""A bound on the bytes of files that a process has on their way to the writer."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from stepwell_store.protocol import limits
from stepwell_worker.process import fibers

_BYTES = 32 * limits.MIB
_SMALL = 16 * limits.KIB
_FREE = nullcontext()


class Budget:
    """For fibers. Only the writer's receipts free it, so no tool can keep another waiting."""

    def __init__(self) -> None:
        self._used = 0
        self._line: deque[fibers.Queue] = deque()

    def reserve(self, size: int, *give_up: fibers.Flag) -> AbstractContextManager[None]:
        """Entering it waits for room, in turn. That raises `Interrupted`."""
        return _FREE if size <= _SMALL else self._reserve(size, *give_up)

    @contextmanager
    def _reserve(self, size: int, *give_up: fibers.Flag) -> Iterator[None]:
        self._line.append(turn := fibers.new_queue())
        try:
            while self._line[0] is not turn or (self._used and self._used + size > _BYTES):
                fibers.wait(turn, *give_up)
        finally:
            self._line.remove(turn)
            self._call_next()
        self._used += size
        try:
            yield
        finally:
            self._used -= size
            self._call_next()

    def _call_next(self) -> None:
        if self._line:
            self._line[0].put(None)
