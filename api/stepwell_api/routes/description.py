"""The API's description of itself."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.http import responses
from stepwell_store.protocol import codec


async def openapi(request: Request) -> Response:
    """Built at the first request, so that starting the API does not pay for it."""
    state = request.app.state

    def build() -> bytes:
        from stepwell_api.openapi import document

        return codec.dumps(document.build(state.endpoints))

    if not hasattr(state, "openapi"):
        state.openapi = await asyncio.to_thread(build)
    return Response(state.openapi, media_type=responses.JSON)
