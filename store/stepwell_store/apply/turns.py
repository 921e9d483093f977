"""Whose turn it is on a queue: the most urgent first, and within a priority tenants in rotation."""

import heapq
from typing import cast

from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db.buffer import Update
from stepwell_store.db.database import scalar
from stepwell_store.read import backlog

_PAGE = 32
_TURNS = Update("lines", "id turn")
_ROUND = Update("store", "rowid round")


def next_ready(batch: Batch, queue: str) -> RunRow | None:
    """The front of a queue, which the caller must take out of it."""
    rotation = cast("_Rotation | None", batch.rotations.get(queue))
    if batch.has_moved_runs or (rotation and rotation.is_spent):
        batch.flush()
        rotation = None
    if rotation is None:
        rotation = batch.rotations[queue] = _Rotation(batch, queue)
    run = rotation.take()
    return next_ready(batch, queue) if run is None and rotation.is_spent else run


class _Rotation:
    """A queue's first lines, as they stood at the batch's last flush, less what it has given out.

    A claim at a gate takes its permit with plain SQL, which flushes, so a gate's room stays true.
    """

    def __init__(self, batch: Batch, queue: str) -> None:
        self._batch = batch
        pages = [lines for lines, _ in backlog.open_lines(batch.stale_db, queue, _PAGE)]
        self._lines = sorted(line for page in pages for line in page)
        self._is_alone = len(self._lines) == 1
        self._last_known = min((page[-1] for page in pages if len(page) == _PAGE), default=None)
        self._after: dict[int, tuple[int, int]] = {}

    @property
    def is_spent(self) -> bool:
        """Whether a line that it has not read may be next."""
        last = self._last_known
        return last is not None and not (self._lines and self._lines[0] <= last)

    def take(self) -> RunRow | None:
        batch = self._batch
        while self._lines and not self.is_spent:
            line, run = heapq.heappop(self._lines), None
            if batch.taken[line.tenant] < line.room:
                run = RunRow.in_line(batch, line, self._after.get(line.id))
            if run:
                self._after[line.id] = run.turn_at, run.id
                heapq.heappush(self._lines, self._served(line))
                return run
        return None

    def _served(self, line: backlog.Line) -> backlog.Line:
        """At the back of the next round. A line that is alone there already needs no write."""
        batch = self._batch
        if batch.round is None:
            batch.round = scalar(batch.stale_db, "SELECT round FROM store")
        if self._is_alone and line.turn == batch.round + 3:
            return line
        batch.round = max(batch.round, line.turn & ~1)
        batch.rows.update(_ROUND, (1, batch.round))
        batch.rows.update(_TURNS, (line.id, batch.round + 3))
        return line._replace(turn=batch.round + 3)
