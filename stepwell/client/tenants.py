"""`client.tenants`."""

import time
from datetime import timedelta

from stepwell.client import exchanges
from stepwell.client.drivers import Driver, RequestGroup, call
from stepwell.client.operations import Operation, Pause
from stepwell.client.server import segment
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.resources import Tenant

_LONGEST_PAUSE = 2


class Tenants(RequestGroup[Driver]):
    @call
    def delete(self, name: str) -> Operation[Tenant]:
        """Cancel and delete all that is a tenant's, for good. `wait` tells when that is done."""
        return Tenant.from_json((yield from exchanges.mutate(self._server, "DELETE", _path(name))))

    @call
    def get(self, name: str) -> Operation[Tenant]:
        """Whether the tenant is being deleted."""
        return self._get(name)

    @call
    def wait(self, name: str, timeout: float | timedelta | None = None) -> Operation[Tenant]:
        """The tenant once its deletion is done. Past `timeout`, raises `client.timeout`."""
        seconds, pause = exchanges.seconds(timeout), 0.02
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while (tenant := (yield from self._get(name))).deleting:
            if (left := deadline - time.monotonic()) <= 0:
                message = f"The tenant {quoted(name)} is still being deleted after {seconds:g} s."
                raise StepwellError(Code.CLIENT_TIMEOUT, f"{message} That goes on: wait again.")
            yield Pause(min(pause, left))  # The end of a deletion is no event to wait for.
            pause = min(2 * pause, _LONGEST_PAUSE)
        return tenant

    def _get(self, name: str) -> Operation[Tenant]:
        return Tenant.from_json((yield from exchanges.get(self._server, _path(name))))


def _path(name: str) -> str:
    if not isinstance(name, str) or not name or "/" in name:
        message = "A tenant's name is a string that is not empty, and has no slash."
        raise StepwellError(Code.REQUEST_INVALID, message)
    return f"/v1/tenants/{segment(name)}"
