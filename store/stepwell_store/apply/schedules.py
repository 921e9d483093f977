"""Keeping schedules, and submitting their runs."""

from stepwell_store.apply.batch import Batch, Policy
from stepwell_store.db.database import Connection
from stepwell_store.protocol.codec import JsonObject


def next_due(db: Connection, policy: Policy, skew: int) -> int | None:
    return None


def run_due(batch: Batch) -> None:
    return


def put(batch: Batch, schedule_id: str, definition: JsonObject) -> JsonObject:
    raise NotImplementedError


def delete(batch: Batch, schedule_id: str) -> None:
    raise NotImplementedError


def delete_some_of(batch: Batch, tenant: str) -> bool:
    """Whether the tenant had any left."""
    return False


def delete_for_thread(batch: Batch, workspace: int) -> None:
    """The thread is being deleted."""
