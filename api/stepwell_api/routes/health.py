"""Whether runs are accepted, and work goes on."""

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.backend.services import backend_of
from stepwell_api.http import responses
from stepwell_store.protocol.errors import Code


async def health(request: Request) -> Response:
    backend = backend_of(request)
    problem = backend.problem() or backend.link.stall()
    if problem is None:
        return responses.json({"ok": True})
    error = {"code": Code.STORE_UNAVAILABLE, "message": f"{problem}."}
    response = responses.json({"ok": False, "error": error}, 503)
    response.headers["Retry-After"] = "1"
    return response
