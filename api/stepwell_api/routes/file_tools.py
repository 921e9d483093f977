"""The built-in file tools that this project offers, as a model is told of them."""

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.backend.services import backend_of
from stepwell_api.http import responses


async def describe(request: Request) -> Response:
    return responses.json({"tools": backend_of(request).policy.file_tools()})
