"""Backlog, throughput, failures and usage over time, for plots."""

from typing import Annotated

from stepwell_api.backend.services import Backend
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.reports import ReportedTenant, period
from stepwell_store.protocol import clock
from stepwell_store.protocol.codec import Json
from stepwell_store.read import activity

_SINCE, _UNTIL = period(
    since="By default, an hour before `until`.", until="By default, and at the latest, now."
)


@Endpoint("GET /v1/activity", {200: answer("The period, in buckets.", "Activity")})
async def get_activity(
    backend: Backend,
    since: Annotated[int | None, _SINCE],
    until: Annotated[int | None, _UNTIL],
    tenant: ReportedTenant,
) -> Json:
    """Get counts of runs and tokens over time.

    The period is widened to whole buckets, which are wider the longer or older it is. It reaches
    back 396 days at most. Deleted runs still count.
    """
    return await backend.read.run_in_thread(activity.over_time, since, until, tenant, clock.now())
