"""Keeping what an attempt has logged."""

from typing import TYPE_CHECKING

from stepwell_store.db.buffer import Insert
from stepwell_store.db.database import Connection, scalar
from stepwell_store.protocol import codec, logs
from stepwell_store.protocol.codec import JsonObject

if TYPE_CHECKING:
    from stepwell_store.apply.run import RunRow

_ROWS = 16


class _Replace(Insert):
    _conflict = "REPLACE"


_LOGS = _Replace("logs", "run step attempt body")


def add(run: "RunRow", log: JsonObject, *, may_have_one: bool) -> None:
    """To the current attempt. Looking for an earlier part makes the batch write what waits."""
    place = run.id, run.step, run.attempt
    sql = "SELECT body FROM logs WHERE run = ? AND step = ? AND attempt = ? AND json_valid(body)"
    if may_have_one and (earlier := scalar(run.batch.db, sql, *place)):
        log = logs.joined(codec.loads(earlier), log)
    run.batch.rows.add(_LOGS, *place, codec.dumps(log).decode())


def free_some(db: Connection, run: int) -> bool:
    """Of a deleted run. Whether it had any left."""
    sql = "DELETE FROM logs WHERE id IN (SELECT id FROM logs WHERE run = ? LIMIT ?)"
    db.execute(sql, (run, _ROWS))
    return db.changes() > 0
