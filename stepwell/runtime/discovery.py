"""A client of a project: through its server if one is running, else by opening it here."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import httpx

from stepwell.client.clients import RETRIES, TIMEOUT, Client, default_token
from stepwell.client.server import Server
from stepwell.config.options import Options
from stepwell.runtime import server_files
from stepwell_store.protocol.errors import Code, StepwellError

Need: TypeAlias = Literal["read", "change", "submit", "work", "host"]
"""What to start without a server. Only `work` and `host` import tools and execute runs.

`read` takes no lock. `change` adds the writer, and `submit` also creates the database. `host` is
`work` for a long time, so other commands may use it as their server.
"""

_LOCK_WAIT_SECONDS = 10


@dataclass(frozen=True)
class Connection:
    """A client of the project, and whether this process had to open the project for it."""

    client: Client
    is_embedded: bool = False
    origin: tuple[Path, server_files.ServerFile] | None = None

    def server_has_stopped(self) -> bool:
        """Whether the project's server, which this was found through, has stopped."""
        return self.origin is not None and self.origin[1] not in server_files.find(self.origin[0])


@contextmanager
def connect(url: str | None, options: Options, need: Need) -> Iterator[Connection]:
    with ExitStack() as stack:
        if url:
            yield Connection(stack.enter_context(Client(url)))
        else:
            yield _find_or_embed(stack, options, need)


def _find_or_embed(stack: ExitStack, options: Options, need: Need) -> Connection:
    """The lock's holder may be a server that is starting, or a command that will soon end."""
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        is_last = time.monotonic() > deadline  # Not later: importing the tools may take as long.
        for server_file in server_files.find(options.database):
            if need == "change" or not server_file.is_brief:
                return stack.enter_context(_connect_to(options.database, server_file))
        try:
            return stack.enter_context(_embedded(options, need))
        except StepwellError as error:
            if error.code != Code.STORE_LOCKED:
                raise
            if is_last:
                raise StepwellError(
                    error.code,
                    f"Another command or program is writing to {options.database}. Wait for it to "
                    "end; if it is a server in a container, give its --url. To let commands share "
                    "a project, start `stepwell serve` before them.",
                ) from None
        time.sleep(0.2)


@contextmanager
def _connect_to(database: Path, server_file: server_files.ServerFile) -> Iterator[Connection]:
    def check() -> None:
        """Before every request, since another project's server may take over the port."""
        if connection.server_has_stopped():
            raise httpx.ConnectError("the project's server has stopped")

    server = Server(
        server_file.url, default_token(), TIMEOUT, RETRIES, server_file.socket_path, check
    )
    with Client._of(server) as client:
        connection = Connection(client, origin=(database, server_file))
        yield connection


@contextmanager
def _embedded(options: Options, need: Need) -> Iterator[Connection]:
    if need in ("read", "change") and not options.database.exists():
        raise StepwellError(
            Code.STORE_NOT_FOUND,
            f"There is no store at {options.database}. `stepwell run` or `push` starts one; to "
            "use another, give --project, --db or --url.",
        )
    from stepwell.runtime import http_server
    from stepwell.runtime.assembly import Assembly

    with ExitStack() as stack:
        listener = stack.enter_context(http_server.listen_privately())
        url, path = http_server.url_of(listener), http_server.socket_path_of(listener)
        assembly = Assembly(options, lambda _: None)  # Requests meet such a fault, and report it.
        if need == "read":
            stack.enter_context(assembly.reading(listener))
        elif need in ("change", "submit"):
            stack.enter_context(assembly.without_workers(listener))
        else:
            stack.enter_context(assembly.everything(listener))
            stack.enter_context(server_files.announce(options.database, url, path, need == "work"))
        client = Client._of(Server(url, None, TIMEOUT, RETRIES, path))
        yield Connection(stack.enter_context(client), is_embedded=True)
