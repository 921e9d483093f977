"""Backlog, throughput, failures and usage over time, for plots."""

from typing import Annotated

from stepwell_api.backend.services import Backend
from stepwell_api.routing.answers import TIME, answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Parameter
from stepwell_store.protocol import clock
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.read import activity

_SINCE = Parameter("since", "By default, an hour before `until`.", TIME, is_filter=True)
_UNTIL = Parameter("until", "By default, and at the latest, now.", TIME, is_filter=True)
_TENANT = Parameter(
    "tenant", "Only this tenant's. Empty, only what is no tenant's.", is_filter=True
)


@Endpoint("GET /v1/activity", {200: answer("The period, in buckets.", "Activity")})
async def get_activity(
    backend: Backend,
    since: Annotated[int | None, _SINCE],
    until: Annotated[int | None, _UNTIL],
    tenant: Annotated[str | None, _TENANT],
) -> Json:
    """Get counts of runs and tokens over time.

    The period is widened to whole buckets, which are wider the longer or older it is. It reaches
    back 396 days at most. Deleted runs still count.
    """
    if since is not None and until is not None and since > until:
        raise StepwellError(Code.REQUEST_INVALID, "`since` is later than `until`. Swap them.")
    return await backend.read.run_in_thread(activity.over_time, since, until, tenant, clock.now())
