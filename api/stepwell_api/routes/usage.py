"""The tokens that models have used, for billing."""

from typing import Annotated

from stepwell_api.backend.services import Backend
from stepwell_api.routing.answers import TIME, answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Parameter, tenant_name
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.read import usage

_SINCE = Parameter("since", "Only requests at this time or later.", TIME, is_filter=True)
_UNTIL = Parameter("until", "Only requests before this time.", TIME, is_filter=True)
_TENANT = Parameter(
    "tenant", "Only this tenant's. Empty, only what is no tenant's.", is_filter=True
)


@Endpoint("GET /v1/usage", {200: answer("By tenant, then by model.", "UsageReport")})
async def get_usage(
    backend: Backend,
    since: Annotated[int | None, _SINCE],
    until: Annotated[int | None, _UNTIL],
    tenant: Annotated[str | None, _TENANT],
) -> Json:
    """Get the tokens that models have used.

    Deleted runs and threads still count.
    """
    if since is not None and until is not None and since > until:
        raise StepwellError(Code.REQUEST_INVALID, "`since` is later than `until`. Swap them.")
    if tenant:
        tenant_name(tenant)
    return {"usage": await backend.read.run_in_thread(usage.totals, since, until, tenant)}
