"""Runs that wait for a worker, or are held by one."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwell_store.db.database import Connection, rows, scalar

ORDER = "ORDER BY turn_at, r.id"
"""Of the runs in a line: the one that has been ready longest."""
IN_LINE = """r.state = 'ready'
    AND r.queue = ?1 AND r.gate = ?2 AND r.priority = ?3 AND r.tenant = ?4"""
NO_LIMIT = 1 << 30

_OPEN_LINES = f"""SELECT priority, turn, id, queue, gate, tenant,
        iif(tenant = '' OR NOT ?3, {NO_LIMIT}, ?3 - (SELECT count(*) FROM runs r
            WHERE r.claim IS NOT NULL AND r.tenant != '' AND r.tenant = l.tenant)) AS room
    FROM lines l INDEXED BY lines_in_turn
    WHERE queue = ?1 AND gate = ?2 AND room > 0 AND tenant NOT IN leaving_tenants
    ORDER BY priority, turn, id LIMIT ?4"""


class Line(NamedTuple):
    """Lines sort in the order in which they are served."""

    priority: int
    turn: int
    id: int
    queue: str
    gate: str
    tenant: str
    room: int
    """How many more runs its tenant may have claimed."""

    @property
    def key(self) -> tuple[str, str, int, str]:
        """The values for `IN_LINE`."""
        return self.queue, self.gate, self.priority, self.tenant


class Front(NamedTuple):
    """The run whose turn it is on a queue. It differs each time that the run is made ready."""

    queue: str
    run_id: str
    ready_at: int


def open_lines(db: Connection, queue: str, most: int) -> Iterator[tuple[list[Line], int]]:
    """For each gate that is open, its first lines that may be served, and its room."""
    cap = scalar(db, "SELECT max_running FROM store")
    sql = "SELECT min(gate) FROM lines WHERE queue = ? AND gate > ?"
    gate, room = "", NO_LIMIT
    while True:
        if room > 0 and (found := rows(db, _OPEN_LINES, queue, gate, cap, most)):
            yield [*map(Line._make, found)], room
        if (gate := scalar(db, sql, queue, gate)) is None:
            return
        room = scalar(db, "SELECT room FROM gates WHERE name = ?", gate)


def fronts(db: Connection) -> list[Front]:
    sql = f"SELECT queue, name, ready_at FROM runs r WHERE {IN_LINE} {ORDER} LIMIT 1"
    found: list[Front] = []
    for queue in _queues(db):
        if firsts := [lines[0] for lines, _ in open_lines(db, queue, 1)]:
            found += map(Front._make, rows(db, sql, *min(firsts).key))
    return found


def ready(db: Connection, most: int) -> dict[str, int]:
    """How many runs could be claimed on each queue that has any, counting up to `most`."""
    counts = {}
    for queue in _queues(db):
        gated = open_lines(db, queue, most)
        if count := sum(_count(db, lines, min(room, most)) for lines, room in gated):
            counts[queue] = min(count, most)
    return counts


def _count(db: Connection, lines: list[Line], most: int) -> int:
    sql = f"SELECT count(*) FROM (SELECT 1 FROM runs r WHERE {IN_LINE} LIMIT ?5)"
    count = len(lines)
    for line in lines:
        if count >= most:
            break
        count += scalar(db, sql, *line.key, min(line.room, most)) - 1
    return min(count, most)


def _queues(db: Connection) -> Iterator[str]:
    """Those with a ready run, by one seek each however many runs there are."""
    sql, queue = "SELECT min(queue) FROM lines WHERE queue > ?", ""
    while (queue := scalar(db, sql, queue)) is not None:
        yield queue


def next_wake(db: Connection) -> int | None:
    """When a sleep ends, an approval expires, a run times out or a limit has more room."""
    moment: int | None = scalar(
        db,
        """SELECT min(moment) FROM (
            SELECT min(ready_at) AS moment FROM runs WHERE state = 'sleeping'
        UNION ALL SELECT min(deadline) FROM approvals INDEXED BY approvals_expiring
            WHERE status = 'pending' AND deadline IS NOT NULL
        UNION ALL SELECT min(deadline) FROM runs WHERE deadline IS NOT NULL
        UNION ALL SELECT min(free_at) FROM starts WHERE free_at IS NOT NULL
        UNION ALL SELECT min(paused_until) FROM gates WHERE paused_until IS NOT NULL)""",
    )
    return moment


def live_claims(db: Connection) -> list[str]:
    return [token for (token,) in rows(db, "SELECT claim FROM runs WHERE claim IS NOT NULL")]
