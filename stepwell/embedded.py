"""Stepwell inside the caller's process."""

import atexit
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from stepwell.client.clients import RETRIES, TIMEOUT, Client
from stepwell.client.server import Server
from stepwell.config import credentials
from stepwell.config.options import Options
from stepwell.runtime import http_server, logs, server_files
from stepwell.runtime.assembly import Assembly
from stepwell_api.auth.tokens import Tokens
from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.tools.declaration import is_tool, tool, tool_of

log = logging.getLogger("stepwell")


@contextmanager
def _embedded(
    options: Options, tools: Iterable[Callable[..., Any]], port: int | None
) -> Iterator[Server]:
    offered = [tool_of(each if is_tool(each) else tool(each)) for each in tools]
    assembly = Assembly(options, _report, offered)
    with ExitStack() as stack:
        if port is None:
            tokens, listener = Tokens(), stack.enter_context(http_server.listen_privately())
        else:
            tokens = credentials.from_environment()
            has_token = tokens.full is not None
            listener = stack.enter_context(http_server.listen(options.host, port, has_token))
        url, path = http_server.url_of(listener), http_server.socket_path_of(listener)
        stack.enter_context(assembly.everything(listener, tokens))
        stack.enter_context(server_files.announce(options.database, url, path))
        yield Server(url, tokens.full, TIMEOUT, RETRIES, path)


class LocalClient(Client):
    """A client that owns its Stepwell, and stops it on closing or at the interpreter's exit."""

    _stack: ExitStack
    _pid: int

    @classmethod
    def start(cls, embedded: AbstractContextManager[Server]) -> Self:
        with ExitStack() as stack:
            client = cls._of(stack.enter_context(embedded))
            client._stack, client._pid = stack.pop_all(), os.getpid()
        atexit.register(client.close)
        return client

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() != self._pid:
            import ctypes

            # A forked child has none of the threads to stop, and must not close its parent's
            # database. Collecting the stack would do both, even as the interpreter ends.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._stack))
            return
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
    port: int | None = None,
) -> Client:
    """Start Stepwell inside this process, and give a client of it.

    `tools` are offered beside the project's own. On closing, steps in flight have `grace` seconds
    to finish. Unfinished runs go on when the database is next opened.

    With `port` (0 for any free one), the API and the viewer are served at the client's `url`.
    """
    database = None if db is None else Path(db)
    options = Options(Path(project), database, port=port or 0, concurrency=concurrency, grace=grace)
    logs.add_last_resort()
    return LocalClient.start(_embedded(options, tools, port))


def _report(error: StepwellError) -> None:
    log.error("stepwell.failed", extra={"fields": {"error": error}})
