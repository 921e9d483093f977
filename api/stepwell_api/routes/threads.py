"""Creating and reading threads."""

from collections.abc import AsyncIterator
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.backend.services import backend_of
from stepwell_api.http import bodies, parameters, responses
from stepwell_api.http.requests import ThreadRequest, TokenRequest
from stepwell_store.db.database import Connection
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.messages import CreateThread
from stepwell_store.read import conversation, threads, workspaces


async def create(request: Request) -> Response:
    wanted = await bodies.read(request, partial(bodies.validate, ThreadRequest))
    command = CreateThread(wanted.id or clock.new_id("thread"), wanted.metadata, wanted.fork_from)
    return responses.json(await backend_of(request).command(command), 201)


async def get(request: Request) -> Response:
    return responses.json(backend_of(request).read.run(threads.get, request.path_params["thread"]))


async def page(request: Request) -> Response:
    before, limit = parameters.cursor(request, parameters.LARGEST), parameters.limit(request)
    metadata = parameters.metadata(request)
    found, last = await backend_of(request).read.run_in_thread(
        threads.page, before, limit, metadata
    )
    return responses.json({"threads": found, "nextCursor": parameters.next_cursor(last)})


async def issue_token(request: Request) -> Response:
    backend, thread_id = backend_of(request), request.path_params["thread"]
    backend.read.run(threads.workspace_of, thread_id)
    wanted = await bodies.read(request, partial(bodies.validate, TokenRequest))
    expires_at = clock.now() + int(wanted.expires_in * clock.SECOND)
    token = backend.authority.issue(thread_id, expires_at)
    response = responses.json({"token": token, "expiresAt": clock.iso(expires_at)})
    response.headers["Cache-Control"] = "no-store"
    return response


async def messages(request: Request) -> Response:
    read, thread_id = backend_of(request).read, request.path_params["thread"]
    snapshot = read.run(workspaces.of_thread, thread_id).snapshot

    def encoded(db: Connection, after: int) -> tuple[bytes, int | None]:
        threads.workspace_of(db, thread_id)  # If it has been deleted since, break off.
        found, rest = conversation.page(db, snapshot, after)
        for message in found:
            message.pop("native", None)
        return codec.dumps(found)[1:-1], rest

    async def chunks() -> AsyncIterator[bytes]:
        chunk, after = await read.run_in_thread(encoded, 0)
        yield b'{"messages":[' + chunk
        while after is not None:
            chunk, after = await read.run_in_thread(encoded, after)
            yield b"," + chunk
        yield b"]}"

    return responses.streamed_json(chunks())
