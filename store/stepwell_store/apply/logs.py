"""Keeping what an attempt has logged."""

from stepwell_store.db.database import Connection


def free_some(db: Connection, run: int) -> bool:
    """Of a deleted run. Whether it had any left."""
    return False
