"""The server as a whole: pruning, health, and what it says of itself."""

import asyncio
from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.auth.guards import Access, rights_of
from stepwell_api.backend.services import Backend
from stepwell_api.http import responses
from stepwell_api.http.bodies import JsonBody
from stepwell_api.http.requests import PruneRequest
from stepwell_api.routing.answers import RETRY_AFTER, TEXT, answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Parameter
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Prune
from stepwell_store.read import idle

_URL = Parameter("url", "A path from `/v1/` on, with its query.", TEXT, openapi={"required": True})


@Endpoint(
    "POST /v1/prune",
    {200: answer("The IDs of what was deleted, or with `dryRun` would be.", "Pruned")},
)
async def prune(backend: Backend, body: JsonBody[PruneRequest]) -> Json:
    """Delete idle threads, and idle runs without one.

    Idle means that there has been no event for `olderThan` seconds.
    """
    wanted = await body.read()
    since = int(max(clock.now() - wanted.older_than * clock.SECOND, 0))
    threads: list[str] = []
    runs: list[str] = []
    after: int | None = 0
    while after is not None:
        found, after = await backend.read.run_in_thread(idle.page, after, since)
        if found and not wanted.dry_run:
            deleted = set(await backend.command(Prune([each.id for each in found], since)))
            found = [each for each in found if each.id in deleted]
        for each in found:
            (threads if each.is_thread else runs).append(each.name)
    return {"dryRun": bool(wanted.dry_run), "threads": threads, "runs": runs}


@Endpoint(
    "GET /v1/access",
    {200: answer("A server without a token allows everything.", "Access")},
    access=Access.ANY_TOKEN,
)
async def get_access(request: Request) -> Response:
    """Ask what your token allows."""
    rights = rights_of(request)
    expires_at = None if rights.expires_at is None else clock.iso(rights.expires_at)
    allowed = {"mayWrite": rights.may_write, "threadId": rights.thread_id, "expiresAt": expires_at}
    return responses.json(allowed, headers=responses.NO_STORE)


@Endpoint(
    "GET /v1/access/link",
    {200: answer("The token, to add to that URL as `access_token` within a minute.", "Token")},
    access=Access.ANY_TOKEN,
)
async def get_link_token(
    request: Request, backend: Backend, url: Annotated[str | None, _URL]
) -> Response:
    """Get a token for one link.

    It reads that URL alone, and only if your own token may.
    """
    if not url or not url.startswith("/v1/"):
        raise StepwellError(Code.REQUEST_INVALID, "Give `url`, a path that starts with /v1/.")
    token, expires_at = backend.authority.issue_link(url, rights_of(request))
    issued = {"token": token, "expiresAt": clock.iso(expires_at)}
    return responses.json(issued, headers=responses.NO_STORE)


@Endpoint("GET /v1/file-tools", {200: answer("Each as a model sees it.", "FileTools")})
async def list_file_tools(backend: Backend) -> Json:
    """List the file tools that the project offers."""
    return {"tools": backend.policy.file_tools()}


@Endpoint(
    "GET /health",
    {
        200: answer("A submission would be stored.", "Healthy"),
        503: answer("A part is down.", "Unhealthy", headers=RETRY_AFTER),
    },
    access=Access.OPEN,
)
async def get_health(backend: Backend) -> Json:
    """Ask whether a run can be accepted."""
    problem = backend.problem() or backend.link.stall()
    if problem is None:
        return {"ok": True}
    error = {"code": Code.STORE_UNAVAILABLE, "message": f"{problem}."}
    return responses.json({"ok": False, "error": error}, 503, responses.HEADERS[503])


@Endpoint("GET /openapi.json", {200: answer("OpenAPI 3.1.", {"type": "object"})})
async def get_open_api(request: Request) -> Response:
    """Get this document."""
    state = request.app.state

    def build() -> bytes:
        from stepwell_api.openapi import document

        return codec.dumps(document.build(state.endpoints))

    if not hasattr(state, "openapi"):  # Built now, so that starting the API does not pay for it.
        state.openapi = await asyncio.to_thread(build)
    return Response(state.openapi, media_type=responses.JSON)
