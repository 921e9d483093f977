"""What the caller's token allows."""

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.auth import guards
from stepwell_api.http import responses
from stepwell_store.protocol import clock


async def describe(request: Request) -> Response:
    rights = guards.rights_of(request)
    expires_at = None if rights.expires_at is None else clock.iso(rights.expires_at)
    response = responses.json(
        {"mayWrite": rights.may_write, "threadId": rights.thread_id, "expiresAt": expires_at}
    )
    response.headers["Cache-Control"] = "no-store"
    return response
