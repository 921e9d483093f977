"""Tenants."""

from stepwell_store.db.database import Connection, one
from stepwell_store.protocol.codec import JsonObject


def get(db: Connection, tenant: str) -> JsonObject:
    """Fills in `Tenant`."""
    is_leaving = one(db, "SELECT 1 FROM leaving_tenants WHERE name = ?", tenant)
    return {"name": tenant, "deleting": bool(is_leaving)}
