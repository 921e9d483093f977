"""Making requests take turns at what costs memory."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from stepwell_api.http.schema_checks import SchemaChecker
from stepwell_store.protocol import limits

_VALUE_BYTES = limits.REQUEST_BYTES // limits.REQUEST_VALUES
_SMALL_BYTES = limits.MIB


class Budget:
    """A semaphore whose holders take different amounts. First come, first served."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    @asynccontextmanager
    async def taking(self, amount: int) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((amount, turn))
        self._admit()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._free += amount
            self._admit()

    def _admit(self) -> None:
        while self._waiting:
            amount, turn = self._waiting[0]
            if not turn.cancelled():
                if amount > self._free:
                    return
                self._free -= amount
                turn.set_result(None)
            self._waiting.popleft()


class BodyBudgets:
    """For bodies that have arrived, from parsing to the writer's answer.

    Small ones have a budget of their own, so that they never queue behind a large one.
    """

    def __init__(self) -> None:
        self._small = Budget(4 * _SMALL_BYTES)
        self._large = Budget(limits.REQUEST_BYTES)
        self.parsers = ThreadPoolExecutor(2, "stepwell-parse")
        """Apart from the loop's own threads, which diffs and archives can keep busy."""
        self.pieces = Budget(limits.REQUEST_BYTES)
        """For uploads' pieces, from being cut to the writer's answer."""
        self.small_files = Budget(4 * _SMALL_BYTES)
        """The same for uploads of one chunk, which never wait for an object store."""
        self.cutters = ThreadPoolExecutor(2, "stepwell-cut")
        self.transfers = ThreadPoolExecutor(32, "stepwell-transfer")
        """For waiting on the object store, which then holds up nothing else."""
        self.schemas = SchemaChecker()
        self.overflow = asyncio.Lock()
        """Held by the one body that goes on arriving while the buffers are full."""

    def for_body(self, size: int, values: int) -> tuple[Budget, int]:
        """The budget and the amount. Parsed, many values cost as much as many bytes."""
        amount = max(size, values * _VALUE_BYTES)
        return self._small if amount <= _SMALL_BYTES else self._large, amount
