"""Schedules."""

from typing import Any

from stepwell_store.db.database import Connection, each, one
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted

_PAGE_BYTES = 4 * limits.MIB
_SELECT = """SELECT s.*, body, (SELECT r.name FROM runs r JOIN workspaces w ON w.id = r.workspace
        WHERE r.name = s.last_run AND w.deleted_at IS NULL) AS last_run_id
    FROM schedules s CROSS JOIN schedule_requests ON schedule = s.id"""


def get(db: Connection, schedule_id: str) -> JsonObject:
    row = one(db, f"{_SELECT} WHERE name = ?", schedule_id)
    if row is None:
        raise schedule_not_found(schedule_id)
    return _to_json(row)


def page(
    db: Connection, before: int, limit: int, tenant: str | None = None
) -> tuple[list[JsonObject], int | None]:
    """Schedules, newest first, and where the next page starts. Large runs shorten a page."""
    found: list[JsonObject] = []
    size, last = 0, None
    narrowed, values = ("AND tenant = ?", [tenant]) if tenant else ("", [])
    for row in each(db, f"{_SELECT} WHERE id < ? {narrowed} ORDER BY id DESC", before, *values):
        if len(found) == limit or size > _PAGE_BYTES:
            return found, last
        found.append(_to_json(row))
        size, last = size + len(row.body), row.id
    return found, None


def may_use(db: Connection, workspace: int) -> bool:
    """Whether a schedule may yet submit a run to the thread."""
    sql = """SELECT 1 FROM schedules
        WHERE workspace = ? AND (next_at IS NOT NULL OR paused OR queued) LIMIT 1"""
    return bool(one(db, sql, workspace))


def _to_json(row: Any) -> JsonObject:
    """Fills in `Schedule`."""
    return {
        "id": row.name,
        "cron": row.cron,
        "at": _iso(row.at),
        "timezone": row.timezone,
        "run": codec.loads(row.body),
        "overlap": row.overlap,
        "paused": bool(row.paused),
        "tenant": row.tenant or None,
        "createdAt": clock.iso(row.created_at),
        "nextAt": _iso(row.next_at),
        "lastAt": _iso(row.last_at),
        "lastRunId": row.last_run_id,
        "problem": row.problem and codec.loads(row.problem),
        "queued": row.queued,
    }


def _iso(moment: int | None) -> str | None:
    return None if moment is None else clock.iso(moment)


def schedule_not_found(schedule_id: str) -> StepwellError:
    return StepwellError(
        Code.SCHEDULE_NOT_FOUND,
        f"There is no schedule {quoted(schedule_id)}. GET /v1/schedules lists them.",
    )
