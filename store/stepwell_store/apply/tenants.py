"""Deleting a tenant: cancelling its runs, then hiding its workspaces, a slice in each commit.

`sweeping` frees their rows after that, and lets the name be used again.
"""

import time

from stepwell_store.apply import endings, removal, schedules, uploads
from stepwell_store.apply.batch import Batch, Policy
from stepwell_store.db.database import Connection, insert, one, rows, scalar
from stepwell_store.protocol import codec
from stepwell_store.protocol.errors import Code, quoted
from stepwell_store.protocol.messages import Failure

_SLICE_SECONDS = 0.01
_ROWS = 16
_OWN = "tenant = ? AND tenant != ''"


def next_due(db: Connection, policy: Policy, skew: int) -> int | None:
    return 0 if one(db, "SELECT 1 FROM closing_tenants LIMIT 1") else None


def run_due(batch: Batch) -> None:
    if tenant := scalar(batch.db, "SELECT name FROM closing_tenants ORDER BY id LIMIT 1"):
        _take_turn(batch, tenant)


def delete(batch: Batch, tenant: str) -> None:
    """Its claims, which are no more than the workers' slots, are void from this commit on."""
    batch.db.execute("INSERT OR IGNORE INTO leaving_tenants VALUES (?)", (tenant,))
    _cancel(batch, f"INDEXED BY runs_holding WHERE {_OWN} AND claim IS NOT NULL", tenant)
    _take_turn(batch, tenant)
    batch.effects.timers_changed = batch.effects.backlog_changed = True


def _take_turn(batch: Batch, tenant: str) -> None:
    end = time.monotonic() + _SLICE_SECONDS
    while (has_more := _close_some(batch, tenant)) and time.monotonic() < end:
        pass
    batch.db.execute("DELETE FROM closing_tenants WHERE name = ?", (tenant,))
    if has_more:
        insert(batch.db, "closing_tenants", name=tenant)
    else:
        _forget_outcomes(batch, tenant)
        batch.effects.needs_sweep = True


def _close_some(batch: Batch, tenant: str) -> bool:
    unfinished = f"""INDEXED BY runs_unfinished_by_tenant WHERE {_OWN} AND ended_at IS NULL
        ORDER BY id DESC LIMIT {_ROWS}"""
    return (
        schedules.delete_some_of(batch, tenant)
        or _cancel(batch, unfinished, tenant)
        or _hide_some(batch, tenant)
        or _release_some(batch, tenant)
    )


def _cancel(batch: Batch, which: str, tenant: str) -> bool:
    found = rows(batch.db, f"SELECT id, workspace, true FROM runs {which}", tenant)
    endings.cancel_all(batch, found)
    return bool(found)


def _hide_some(batch: Batch, tenant: str) -> bool:
    """Children go before their parents."""
    sql = f"""SELECT id FROM workspaces INDEXED BY workspaces_by_tenant
        WHERE {_OWN} AND deleted_at IS NULL AND is_thread = ? ORDER BY id DESC LIMIT {_ROWS}"""
    found = rows(batch.db, sql, tenant, False) or rows(batch.db, sql, tenant, True)
    for (workspace,) in found:
        removal.hide(batch, workspace)
    return bool(found)


def _release_some(batch: Batch, tenant: str) -> bool:
    sql = f"""UPDATE uploads SET tenant = NULL
        WHERE id IN (SELECT id FROM uploads WHERE {_OWN} LIMIT {_ROWS}) RETURNING id"""
    found = rows(batch.db, sql, tenant)
    for row in found:
        uploads.release_row(batch.db, row)
    return bool(found)


def _forget_outcomes(batch: Batch, tenant: str) -> None:
    """The answers that are kept for commands' repeats hold whole runs, threads and schedules."""
    refusal = Failure(Code.TENANT_DELETING, f"The tenant {quoted(tenant)} has been deleted.")
    batch.db.execute(
        """UPDATE commands SET outcome = ?2 WHERE json_valid(outcome) AND ?1 IN (
            outcome ->> '$.value.tenant', outcome ->> '$.value.run.tenant',
            (SELECT tenant FROM workspaces
                WHERE is_thread AND name = outcome ->> '$.value.run.threadId'))""",
        (tenant, codec.dumps(refusal).decode()),
    )
