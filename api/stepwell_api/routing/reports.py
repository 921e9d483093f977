"""The parameters of a report: the period that it covers, and whose it is."""

from dataclasses import replace
from typing import Annotated

from starlette.requests import Request

from stepwell_api.routing.answers import TIME
from stepwell_api.routing.parameters import Parameter, tenant_name
from stepwell_store.protocol.errors import Code, StepwellError

_TENANT = Parameter(
    "tenant",
    "Only this tenant's. Empty, only what is no tenant's.",
    parse=lambda given: given and tenant_name(given),
    is_filter=True,
)

ReportedTenant = Annotated[str | None, _TENANT]


def period(*, since: str, until: str) -> tuple[Parameter, Parameter]:
    """`since` and `until`, with these descriptions. The second refuses a backward period."""
    first = Parameter("since", since, TIME, is_filter=True)
    last = Parameter("until", until, TIME, is_filter=True)

    def read_end(request: Request) -> int | None:
        start: int | None = first.read(request)
        end: int | None = last.read(request)
        if start is not None and end is not None and start > end:
            raise StepwellError(Code.REQUEST_INVALID, "`since` is later than `until`. Swap them.")
        return end

    return first, replace(last, from_request=read_end)
