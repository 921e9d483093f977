"""A Starlette route that does nothing but answer 4 KiB, on Stepwell's own HTTP server."""

import os
import signal
import socket
import sys

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stepwell.runtime.http_server import serving

BODY = os.urandom(4096)


async def answer(_: Request) -> Response:
    return Response(BODY, media_type="application/octet-stream")


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with serving(Starlette(routes=[Route("/", answer)]), listener):
        signal.pause()
