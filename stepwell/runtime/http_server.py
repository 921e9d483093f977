"""Serving the API on a socket, from a background thread."""

import asyncio
import ipaddress
import logging
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stepwell_store.protocol.errors import Code, StepwellError

REQUEST_SILENCE_SECONDS = 30
# A Unix socket's path may have 103 bytes on macOS, and `/stepwell-12345678/api` takes 22.
_LONGEST_SOCKET_PARENT = 81


def listen(host: str, port: int, has_token: bool) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = str(socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4][0])
        if not (has_token or ipaddress.ip_address(address).is_loopback):
            raise StepwellError(
                Code.CONFIG_INVALID,
                f"--host {host} is not loopback, and whoever reaches the API can run its tools. "
                "Set STEPWELL_TOKEN to a long random value, such as `openssl rand -hex 32` gives.",
            )
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StepwellError(
            Code.API_CANNOT_LISTEN,
            f"Cannot listen on {host}, port {port}: {cause}. Stop what is using it, or choose "
            "another --port or --host.",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def listen_privately() -> Iterator[socket.socket]:
    """A Unix socket, in a folder that only this user can enter."""
    parent, pid = tempfile.gettempdir(), os.getpid()
    if len(os.fsencode(parent)) > _LONGEST_SOCKET_PARENT:
        parent = "/tmp"
    try:
        folder = tempfile.mkdtemp(prefix="stepwell-", dir=parent)
    except OSError as error:
        raise StepwellError(
            Code.API_CANNOT_LISTEN,
            f"Cannot make a socket in {parent}: {error.strerror}. Set TMPDIR to a writable folder "
            f"whose path has at most {_LONGEST_SOCKET_PARENT} bytes.",
        ) from None
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/api")
            yield listener
    finally:
        if os.getpid() == pid:  # A forked child that exits leaves it to its parent.
            shutil.rmtree(folder, ignore_errors=True)


def socket_path_of(listener: socket.socket) -> str | None:
    return listener.getsockname() if listener.family == socket.AF_UNIX else None


def url_of(listener: socket.socket) -> str:
    if socket_path_of(listener):
        return "http://localhost"
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Protocol(HttpToolsProtocol):
    """Closes a connection whose request has stopped arriving.

    uvicorn has one timer, which runs from the end of a response to the next byte. This starts it
    wherever else the client is the one to speak.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_client()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._await_client()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_client()  # For a pipelined request, whose body may be incomplete.

    def _await_client(self) -> None:
        cycle = self.cycle
        is_our_turn = cycle is not None and not (cycle.more_body or cycle.response_complete)
        if not (is_our_turn or self.timeout_keep_alive_task or self.transport.is_closing()):
            self.timeout_keep_alive_task = self.loop.call_later(
                REQUEST_SILENCE_SECONDS, self._on_silence
            )

    def _on_silence(self) -> None:
        self.timeout_keep_alive_task = None
        if self.flow.read_paused:  # The client may be waiting for us to read on.
            self._await_client()
        else:
            self.transport.close()


def _is_news(record: logging.LogRecord) -> bool:
    """The API breaks a response off by leaving it unfinished, and logs the cause itself."""
    return record.msg != "ASGI callable returned without completing response."


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=_Protocol,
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
            raise StepwellError(
                Code.API_CANNOT_LISTEN, "The HTTP server did not start; see the log."
            )
        time.sleep(0.005)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(10)
