"""The tokens that models have used, for billing."""

from typing import Annotated

from stepwell_api.backend.services import Backend
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.reports import ReportedTenant, period
from stepwell_store.protocol.codec import Json
from stepwell_store.read import usage

_SINCE, _UNTIL = period(
    since="Only requests at this time or later.", until="Only requests before this time."
)


@Endpoint("GET /v1/usage", {200: answer("By tenant, then by model.", "UsageReport")})
async def get_usage(
    backend: Backend,
    since: Annotated[int | None, _SINCE],
    until: Annotated[int | None, _UNTIL],
    tenant: ReportedTenant,
) -> Json:
    """Get the tokens that models have used.

    Deleted runs and threads still count.
    """
    return {"usage": await backend.read.run_in_thread(usage.totals, since, until, tenant)}
