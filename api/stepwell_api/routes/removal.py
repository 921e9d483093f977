"""Deleting threads and runs."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.backend.services import backend_of
from stepwell_api.http import bodies, responses
from stepwell_api.http.requests import PruneRequest
from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import DeleteRun, DeleteThread, Prune
from stepwell_store.read import idle


async def delete_thread(request: Request) -> Response:
    await backend_of(request).command(DeleteThread(request.path_params["thread"]))
    return Response(status_code=204)


async def delete_run(request: Request) -> Response:
    await backend_of(request).command(DeleteRun(request.path_params["run"]))
    return Response(status_code=204)


async def prune(request: Request) -> Response:
    backend = backend_of(request)
    wanted = await bodies.read(request, partial(bodies.validate, PruneRequest))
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
    return responses.json({"dryRun": bool(wanted.dry_run), "threads": threads, "runs": runs})
