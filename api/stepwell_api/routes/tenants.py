"""Deleting a tenant, and learning when that is done."""

from stepwell_api.backend.services import Backend
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import tenant_name
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import DeleteTenant
from stepwell_store.read import tenants


@Endpoint(
    "GET /v1/tenants/{tenant}",
    {200: answer("The tenant.", "Tenant")},
    errors=[Code.REQUEST_INVALID],
)
async def get_tenant(backend: Backend, tenant: str) -> Json:
    """Learn whether a tenant is still being deleted."""
    return backend.read.run(tenants.get, tenant_name(tenant))


@Endpoint(
    "DELETE /v1/tenants/{tenant}",
    {202: answer("The deletion is on disk, and its steps can commit nothing more.", "Tenant")},
    errors=[Code.REQUEST_INVALID],
)
async def delete_tenant(backend: Backend, tenant: str) -> Json:
    """Cancel and delete all that is a tenant's.

    A repeat is harmless. Its usage stays.
    """
    await backend.command(DeleteTenant(tenant_name(tenant)))
    return {"name": tenant, "deleting": True}
