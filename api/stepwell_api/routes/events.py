"""A run's events."""

from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api import parameters, responses
from stepwell_api.backend import backend_of
from stepwell_store.read import events, runs


async def of_run(request: Request) -> Response:
    read, run_id = backend_of(request).read, request.path_params["run"]
    head = read.now(runs.head, run_id)
    start, content = parameters.integer(request, "after", 0), parameters.wants_content(request)
    end = min(start + parameters.integer(request, "limit", head.sequence, least=1), head.sequence)

    async def chunks() -> AsyncIterator[bytes]:
        after = start
        yield b"["
        while after < end:
            page = await read.aside(events.of_run, run_id, after, end, content)
            yield (b"," if after > start else b"") + b",".join(event.json for event in page)
            after += len(page)
        yield b"]"

    return responses.streamed_json(chunks())
