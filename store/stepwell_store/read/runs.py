"""Runs, and what was submitted for them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwell_store.db import documents
from stepwell_store.db.database import Connection, each, one, rows, scalar
from stepwell_store.db.documents import Owner
from stepwell_store.db.terms import terms_of
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import PRIORITIES, ScriptPage
from stepwell_store.protocol.resources import RunStatus
from stepwell_store.read import filters, setbacks, threads, waiting
from stepwell_store.read.filters import Index
from stepwell_store.read.usage import TOKENS

STATUSES = tuple(RunStatus)
NO_PARENT = "none"
_PAGE_BYTES = 8 * limits.MIB

# The last event of an ended run holds its output or its error.
_COLUMNS = f"""r.id, r.name, iif(w.is_thread, w.name, NULL) AS thread_id, r.status, r.priority,
    r.created_at, r.started_at, r.ended_at, q.metadata, e.position, e.refs, e.payload,
    r.tenant, r.schedule, r.kind, r.workflow, r.waiting_for,
    (SELECT name FROM runs WHERE id = r.parent) AS parent_id,
    {", ".join(f"u.{column}" for column in TOKENS)}"""
_JOINS = """CROSS JOIN workspaces w ON w.id = r.workspace AND w.deleted_at IS NULL
    CROSS JOIN requests q ON q.run = r.id
    LEFT JOIN events e ON r.ended_at IS NOT NULL AND e.position = r.position
    LEFT JOIN run_usage u ON u.run = r.id"""


class Head(NamedTuple):
    """Where a run stands."""

    id: int
    ended: bool
    sequence: int
    thread_id: str | None
    is_child: bool


@dataclass(frozen=True)
class Filter:
    status: str | None = None
    thread_id: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    created_after: int = -(2**63)
    kind: str | None = None
    parent_id: str | None = None
    """`NO_PARENT` leaves out all children."""
    waiting_for: str | None = None
    tenant: str | None = None
    schedule_id: str | None = None


def head(db: Connection, run_id: str) -> Head:
    row = one(
        db,
        """SELECT r.id, r.ended_at IS NOT NULL, r.sequence, iif(w.is_thread, w.name, NULL),
            r.parent != 0
        FROM runs r JOIN workspaces w ON w.id = r.workspace
        WHERE r.name = ? AND w.deleted_at IS NULL""",
        run_id,
    )
    if row is None:
        raise run_not_found(run_id)
    return Head._make(row)


def thread_at_top(db: Connection, run_id: str) -> str | None:
    """The run's thread, or for a child, that of the run at the top of its family."""
    sql = """SELECT iif(w.is_thread, w.name, NULL) FROM runs r
        CROSS JOIN runs top ON top.id = iif(r.root, r.root, r.id)
        CROSS JOIN workspaces w ON w.id = top.workspace WHERE r.id = ?"""
    thread_id: str | None = scalar(db, sql, head(db, run_id).id)
    return thread_id


def first_unfinished(db: Connection, workspace: int) -> str | None:
    sql = """SELECT name FROM runs INDEXED BY runs_unfinished
        WHERE workspace = ? AND ended_at IS NULL LIMIT 1"""
    name: str | None = scalar(db, sql, workspace)
    return name


def get(db: Connection, run_id: str) -> JsonObject:
    row = one(db, f"SELECT {_COLUMNS} FROM runs r {_JOINS} WHERE r.name = ?", run_id)
    if row is None:
        raise run_not_found(run_id)
    return _to_json(db, row)


def page(
    db: Connection, wanted: Filter, before: int, limit: int
) -> tuple[list[JsonObject], int | None]:
    """Runs, newest first, and where the next page starts. Large outputs shorten a page."""
    runs: list[JsonObject] = []
    size, last = 0, None
    floor, _ = setbacks.around(db, wanted.created_after)
    for row in _listing(db, wanted, before):
        if row.created_at < floor:
            break
        if row.created_at <= wanted.created_after:
            continue
        if len(runs) == limit or size > _PAGE_BYTES:
            return runs, last
        runs.append(_to_json(db, row))
        size, last = size + len(codec.dumps(runs[-1])), row.id
    return runs, None


def _listing(db: Connection, wanted: Filter, before: int) -> Iterator[Any]:
    indexes = [Index("run_terms", "run", "term", t) for t in sorted(terms_of(wanted.metadata))]
    if wanted.thread_id is not None:
        indexes.append(Index("runs", "id", "workspace", threads.workspace_of(db, wanted.thread_id)))
    if wanted.parent_id is not None:
        parent = 0 if wanted.parent_id == NO_PARENT else head(db, wanted.parent_id).id
        indexes.append(Index("runs", "id", "parent", parent))
    if wanted.tenant is not None:
        indexes.append(filters.of_tenant("runs", wanted.tenant))
    if wanted.schedule_id is not None:
        indexes.append(Index("runs", "id", "schedule", wanted.schedule_id))
    for column in "status", "kind", "waiting_for":
        if value := getattr(wanted, column):
            indexes.append(Index("runs", "id", column, value))
    if indexes:
        joins = f"CROSS JOIN runs r ON r.id = {{id}} {_JOINS}"
        return filters.newest_first(db, _COLUMNS, joins, indexes, before)
    sql = f"SELECT {_COLUMNS} FROM runs r {_JOINS} WHERE r.id < ? ORDER BY r.id DESC"
    return each(db, sql, before)


def _to_json(db: Connection, row: Any) -> JsonObject:
    """Fills in `Run`."""
    ending = {}
    if row.ended_at:
        ending = documents.unpack(
            db, Owner.EVENT, row.position, row.refs, row.payload, is_shown=True
        )
    return {
        "runId": row.name,
        "threadId": row.thread_id,
        "status": row.status,
        "createdAt": clock.iso(row.created_at),
        "startedAt": row.started_at and clock.iso(row.started_at),
        "endedAt": row.ended_at and clock.iso(row.ended_at),
        "output": ending.get("output"),
        "error": ending.get("error"),
        "priority": PRIORITIES[row.priority],
        "metadata": row.metadata and codec.loads(row.metadata),
        "kind": row.kind,
        "name": row.workflow,
        "parentId": row.parent_id,
        "tenant": row.tenant or None,
        "scheduleId": row.schedule,
        "waitingFor": row.waiting_for and waiting.describe(db, row.id),
        "usage": {key: getattr(row, column) or 0 for column, key in TOKENS.items()},
    }


def request(db: Connection, run_id: str) -> JsonObject:
    run = head(db, run_id).id
    sent = body(db, run)
    if metadata := scalar(db, "SELECT metadata FROM requests WHERE run = ?", run):
        sent["metadata"] = codec.loads(metadata)
    for row in rows(db, "SELECT id, refs, body FROM scripts WHERE run = ? ORDER BY first", run):
        sent.setdefault("script", []).extend(_steps(db, row))
    return sent


def body(db: Connection, run: int) -> JsonObject:
    """The request, less its script and its metadata."""
    row = one(db, "SELECT refs, body FROM requests WHERE run = ?", run)
    sent: JsonObject = documents.unpack(db, Owner.REQUEST, run, row.refs, row.body)
    return sent


def script_page(db: Connection, run: int, step: int, most: int | None = None) -> ScriptPage | None:
    """The page that holds a step, unless it is larger than `most` bytes."""
    sql = """SELECT first, size, id, refs, body FROM scripts WHERE run = ? AND first <= ?
        ORDER BY first DESC LIMIT 1"""
    row = one(db, sql, run, step)
    if row is None or (most is not None and row.size > most):
        return None
    return ScriptPage(row.first, _steps(db, row))


def _steps(db: Connection, page: Any) -> Json:
    return documents.unpack(db, Owner.SCRIPT, page.id, page.refs, page.body)


def run_not_found(run_id: str) -> StepwellError:
    return StepwellError(
        Code.RUN_NOT_FOUND, f"There is no run {quoted(run_id)}. Check the ID against GET /v1/runs."
    )
