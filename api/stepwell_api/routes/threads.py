"""Creating and reading threads."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api import bodies, parameters, responses
from stepwell_api.backend import backend_of
from stepwell_api.requests import ThreadRequest
from stepwell_store import clock
from stepwell_store.messages import CreateThread
from stepwell_store.read import threads


async def create(request: Request) -> Response:
    wanted = await bodies.read(request, partial(bodies.validate, ThreadRequest))
    command = CreateThread(wanted.id or clock.new_id("thread"), wanted.metadata)
    return responses.json(await backend_of(request).command(command), 201)


async def get(request: Request) -> Response:
    return responses.json(backend_of(request).read.now(threads.get, request.path_params["thread"]))


async def page(request: Request) -> Response:
    before, limit = parameters.cursor(request, parameters.LARGEST), parameters.limit(request)
    found, last = await backend_of(request).read.aside(threads.page, before, limit)
    return responses.json({"threads": found, "nextCursor": parameters.next_cursor(last)})
