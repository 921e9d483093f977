"""What changed in a workspace, as a list or as a patch."""

from collections.abc import AsyncIterator
from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.auth import guards
from stepwell_api.backend.services import backend_of
from stepwell_api.http import responses
from stepwell_api.routes import patches
from stepwell_api.routes.views import OF_OBJECTS, locate
from stepwell_api.routing.answers import TEXT, answer, enum
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Parameter
from stepwell_store.db.database import Connection
from stepwell_store.protocol import codec
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.read import changes
from stepwell_store.read.changes import Change
from stepwell_store.read.snapshots import Snapshot

_CHUNK_PATHS = 500
_SINCE = Parameter(
    "since",
    "Compare with the end of this run. By default a run is compared with its own start, and a "
    "thread with an empty workspace.",
    from_request=lambda request: backend_of(request).read.run(_range, request),
    is_filter=True,
    errors=[Code.RUN_NOT_FOUND],
)
_FORMAT = Parameter("format", "The body's form.", enum("json", "patch") | {"default": "json"})
_CHANGES = answer("In path order. With `format=patch`, one patch for `git apply`.", "Changes")
_CHANGES["content"]["text/x-diff"] = {"schema": TEXT}


@Endpoint("GET /workspace/changes", {200: _CHANGES}, errors=OF_OBJECTS)
async def list_changes(
    request: Request, span: Annotated[tuple[Snapshot, int], _SINCE], form: Annotated[str, _FORMAT]
) -> Response:
    """List what changed."""
    read, (snapshot, since) = backend_of(request).read, span
    paths = await read.run_in_thread(changes.touched, snapshot, since)

    def compare(db: Connection, some: list[str]) -> list[Change]:
        locate(db, request)  # If it has been deleted since, the response must break off.
        return list(changes.between(db, snapshot, since, some))

    async def found() -> AsyncIterator[list[Change]]:
        for start in range(0, len(paths), _CHUNK_PATHS):
            if chunk := await read.run_in_thread(compare, paths[start : start + _CHUNK_PATHS]):
                yield chunk

    async def listing() -> AsyncIterator[bytes]:
        yield b'{"changes":['
        comma = b""
        async for chunk in found():
            yield comma + codec.dumps([change.to_json() for change in chunk])[1:-1]
            comma = b","
        yield b"]}"

    if form == "patch":
        return patches.response(request, found(), lambda db: locate(db, request))
    return responses.streamed_json(listing())


def _range(db: Connection, request: Request) -> tuple[Snapshot, int]:
    """Without `since`: from the run's start, or for a thread from nothing."""
    workspace, since = locate(db, request), request.query_params.get("since")
    snapshot = workspace.snapshot
    if since is None:
        run_id = workspace.run_id
        return snapshot, changes.span_of(db, snapshot, run_id).before if run_id else 0
    guards.check_run(db, request, since)
    position = changes.span_of(db, snapshot, since).after
    if position > snapshot.layers[0][1]:
        raise StepwellError(
            Code.REQUEST_INVALID, "`since` names a later run than this one. Swap the two."
        )
    return snapshot, position
