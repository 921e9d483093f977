"""Creating, reading and deleting threads."""

from collections.abc import AsyncIterator

from starlette.responses import Response

from stepwell_api.backend.services import Backend
from stepwell_api.http import responses
from stepwell_api.http.bodies import JsonBody
from stepwell_api.http.buffers import Buffer, held
from stepwell_api.http.requests import ThreadRequest, TokenRequest
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Before, Limit, MetadataFilter, TenantFilter, next_cursor
from stepwell_store.db.database import Connection
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import CreateThread, DeleteThread
from stepwell_store.read import conversation, threads, workspaces


@Endpoint(
    "POST /v1/threads",
    {201: answer("The thread.", "Thread")},
    errors=[Code.THREAD_EXISTS, Code.RUN_NOT_FOUND, Code.RUN_UNFINISHED, Code.TENANT_DELETING],
)
async def create_thread(backend: Backend, body: JsonBody[ThreadRequest]) -> Json:
    """Create a thread, or fork one from a run."""
    wanted = await body.read()
    command = CreateThread(
        wanted.id or clock.new_id("thread"), wanted.metadata, wanted.fork_from, wanted.tenant
    )
    return await backend.command(command)


@Endpoint("GET /v1/threads", {200: answer("Newest first.", "ThreadPage")})
async def list_threads(
    backend: Backend, metadata: MetadataFilter, tenant: TenantFilter, before: Before, limit: Limit
) -> Json:
    """List threads."""
    found, last = await backend.read.run_in_thread(threads.page, before, limit, metadata, tenant)
    return {"threads": found, "nextCursor": next_cursor(last)}


@Endpoint("GET /v1/threads/{thread}", {200: answer("The thread.", "Thread")})
async def get_thread(backend: Backend, thread: str) -> Json:
    """Get a thread."""
    return backend.read.run(threads.get, thread)


@Endpoint(
    "DELETE /v1/threads/{thread}",
    {204: answer("Its runs, events and files are gone. Its forks stay whole.")},
    errors=[Code.RUN_UNFINISHED],
)
async def delete_thread(backend: Backend, thread: str) -> None:
    """Delete a thread."""
    await backend.command(DeleteThread(thread))


@Endpoint(
    "POST /v1/threads/{thread}/tokens",
    {200: answer("The token, which lasts `expiresIn` seconds.", "Token")},
)
async def create_thread_token(
    backend: Backend, thread: str, body: JsonBody[TokenRequest]
) -> Response:
    """Issue a token that reads only this thread."""
    backend.read.run(threads.workspace_of, thread)
    wanted = await body.read()
    expires_at = clock.now() + int(wanted.expires_in * clock.SECOND)
    token = {
        "token": backend.authority.issue(thread, expires_at),
        "expiresAt": clock.iso(expires_at),
    }
    return responses.json(token, headers=responses.NO_STORE)


@Endpoint(
    "GET /v1/threads/{thread}/messages",
    {200: answer("The messages of its model runs, in order.", "Conversation")},
    is_list=True,
)
async def list_messages(backend: Backend, thread: str) -> Response:
    """Get a thread's conversation."""
    read = backend.read
    snapshot = read.run(workspaces.of_thread, thread).snapshot

    def encoded(db: Connection, after: int) -> tuple[bytes | Buffer, int | None]:
        threads.workspace_of(db, thread)  # If it has been deleted since, break off.
        found, rest = conversation.page(db, snapshot, after)
        for message in found:
            message.pop("native", None)
        return held((b"," if after else b"") + codec.dumps(found)[1:-1]), rest

    async def chunks() -> AsyncIterator[bytes | Buffer]:
        after: int | None = 0
        yield b'{"messages":['
        while after is not None:
            chunk, after = await read.run_in_thread(encoded, after)
            yield chunk
        yield b"]}"

    return responses.streamed_json(chunks())
