"""Serving the API on a socket, from a background thread."""

import ipaddress
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from stepwell_store.errors import StepwellError


def listen(host: str, port: int, has_token: bool) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = str(socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4][0])
        if not (has_token or ipaddress.ip_address(address).is_loopback):
            raise StepwellError(
                "config.invalid",
                f"--host {host} is not loopback, and whoever reaches the API can run its tools. "
                "Set STEPWELL_TOKEN to a long random value, such as `openssl rand -hex 32` gives.",
            )
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StepwellError(
            "api.cannot_listen",
            f"Cannot listen on {host}, port {port}: {cause}. Stop what is using it, or choose "
            "another --port or --host.",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        lifespan="on",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(
        target=server.run, args=([listener],), name="stepwell-api", daemon=True
    )
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise StepwellError("api.cannot_listen", "The HTTP server did not start; see the log.")
        time.sleep(0.005)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(10)
