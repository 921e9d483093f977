"""Threads."""

from collections.abc import Iterator
from typing import Any

from stepwell_store.db.database import Connection, each, one, scalar
from stepwell_store.db.terms import terms_of
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.read import filters

_PAGE_BYTES = 4 * limits.MIB
_SELECT = """SELECT id, name, created_at, metadata, tenant FROM workspaces
    WHERE is_thread AND deleted_at IS NULL"""


def get(db: Connection, thread_id: str) -> JsonObject:
    row = one(db, f"{_SELECT} AND name = ?", thread_id)
    if row is None:
        raise thread_not_found(thread_id)
    return _to_json(row)


def workspace_of(db: Connection, thread_id: str, or_deleted: bool = False) -> int:
    sql = "SELECT id FROM workspaces WHERE is_thread AND name = ? AND (? OR deleted_at IS NULL)"
    found: int | None = scalar(db, sql, thread_id, or_deleted)
    if found is None:
        raise thread_not_found(thread_id)
    return found


def page(
    db: Connection,
    before: int,
    limit: int,
    metadata: dict[str, str] | None = None,
    tenant: str | None = None,
) -> tuple[list[JsonObject], int | None]:
    """Threads, newest first, and where the next page starts. Large metadata shortens a page."""
    threads: list[JsonObject] = []
    size, last = 0, None
    for row in _listing(db, sorted(terms_of(metadata)), tenant, before):
        if len(threads) == limit or size > _PAGE_BYTES:
            return threads, last
        threads.append(_to_json(row))
        size, last = size + len(row.metadata or ""), row.id
    return threads, None


def _listing(db: Connection, terms: list[bytes], tenant: str | None, before: int) -> Iterator[Any]:
    if not terms and tenant is None:
        return each(db, f"{_SELECT} AND id < ? ORDER BY id DESC", before)
    indexes = [filters.Index("thread_terms", "workspace", "term", term) for term in terms]
    if tenant is not None:
        live = "is_thread = 1", "deleted_at IS NULL"
        indexes.append(filters.of_tenant("workspaces", tenant, *live))
    joins = "CROSS JOIN workspaces w ON w.id = {id} AND w.deleted_at IS NULL"
    columns = "w.id, w.name, w.created_at, w.metadata, w.tenant"
    return filters.newest_first(db, columns, joins, indexes, before)


def _to_json(row: Any) -> JsonObject:
    """Fills in `Thread`."""
    return {
        "id": row.name,
        "createdAt": clock.iso(row.created_at),
        "metadata": row.metadata and codec.loads(row.metadata),
        "tenant": row.tenant or None,
    }


def thread_not_found(thread_id: str) -> StepwellError:
    return StepwellError(
        Code.THREAD_NOT_FOUND,
        f"There is no thread {quoted(thread_id)}. Check the ID, or create it: POST /v1/threads.",
    )
