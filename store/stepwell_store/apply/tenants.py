"""Deleting a tenant."""

from stepwell_store.apply.batch import Batch, Policy
from stepwell_store.db.database import Connection


def next_due(db: Connection, policy: Policy, skew: int) -> int | None:
    return None


def run_due(batch: Batch) -> None:
    return


def delete(batch: Batch, tenant: str) -> None:
    raise NotImplementedError
