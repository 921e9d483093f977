"""Stepwell inside the caller's process."""

import atexit
import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from stepwell.assembly import Assembly
from stepwell.client.clients import RETRIES, TIMEOUT, Client
from stepwell.client.server import Server
from stepwell.options import Options
from stepwell_store.errors import StepwellError
from stepwell_worker.tools import is_tool, tool, tool_of

log = logging.getLogger("stepwell")

BASE_URL = "http://localhost"


class Embedded:
    """Opens no port: the API listens on a Unix socket, in a folder private to this user."""

    def __init__(self, options: Options, tools: Iterable[Callable[..., Any]] = ()) -> None:
        self._tools = [tool_of(each if is_tool(each) else tool(each)) for each in tools]
        self._options = options
        self._stack = ExitStack()
        self.socket_path = ""

    def __enter__(self) -> Self:
        assembly = Assembly(self._options, _report, self._tools)
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stepwell-"))
            self.socket_path = str(Path(folder, "api"))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(self.socket_path)
            stack.enter_context(assembly.everything(listener))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


class LocalClient(Client):
    """A client that owns its Stepwell, and stops it on closing or at the interpreter's exit."""

    _stack: ExitStack
    _pid: int

    @classmethod
    def start(cls, embedded: Embedded) -> Self:
        with ExitStack() as stack:
            path = stack.enter_context(embedded).socket_path
            client = cls._of(Server(BASE_URL, None, TIMEOUT, RETRIES, path))
            client._stack, client._pid = stack.pop_all(), os.getpid()
        atexit.register(client.close)
        return client

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() == self._pid:  # A forked child has none of the threads to stop.
            try:
                self._stack.close()
            finally:
                super().close()


def local(
    project: str | os.PathLike[str] = ".",
    *,
    db: str | os.PathLike[str] | None = None,
    tools: Iterable[Callable[..., Any]] = (),
    concurrency: int | None = None,
    grace: float = 2,
) -> Client:
    """Start Stepwell inside this process, with no port, and give a client of it.

    `tools` are offered beside the project's own. On closing, steps in flight have `grace` seconds
    to finish. Unfinished runs go on when the database is next opened.
    """
    database = None if db is None else Path(db)
    options = Options(Path(project), database, concurrency=concurrency, grace=grace)
    return LocalClient.start(Embedded(options, tools))


def _report(error: StepwellError) -> None:
    log.error("stepwell.failed", extra={"fields": {"error": error}})
