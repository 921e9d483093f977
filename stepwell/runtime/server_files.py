"""How a command finds the server of a database: by a small file beside it, with the address.

The file counts only while its server holds an OS lock on it. So one that a crash left behind, or
that was copied with the project, never leads to whatever listens at that address now.
"""

import fcntl
import json
import logging
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

log = logging.getLogger("stepwell")


@dataclass(frozen=True)
class ServerFile:
    """What a server's file says: where it listens."""

    url: str
    socket_path: str | None
    is_brief: bool
    """It is a command's, and ends with that command."""
    network: str


@contextmanager
def announce(
    database: Path, url: str, socket_path: str | None = None, is_brief: bool = False
) -> Iterator[None]:
    """Keep listening at the address for the whole block. Each server has a file of its own."""
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    server_file = ServerFile(url, socket_path, is_brief, _network())
    with ExitStack() as stack:
        try:
            stack.enter_context(_held(database.resolve(), json.dumps(asdict(server_file))))
        except OSError as error:  # An API may have the folder mounted read-only.
            log.info("api.not_announced", extra={"fields": {"error": error}})
        yield


def find(database: Path) -> list[ServerFile]:
    """The servers of this database that are running and can be reached from here."""
    found = []
    for path in _files(database.resolve()):
        with suppress(OSError, ValueError, TypeError):
            if text := _text_if_held(path):
                found.append(ServerFile(**json.loads(text)))
    return [server_file for server_file in found if _is_reachable(server_file)]


def _is_reachable(server_file: ServerFile) -> bool:
    """A socket may be another user's, or in a temporary folder that only its service sees."""
    path = server_file.socket_path
    return server_file.network == _network() and (path is None or os.access(path, os.W_OK))


@contextmanager
def _held(database: Path, text: str) -> Iterator[None]:
    database.parent.mkdir(parents=True, exist_ok=True)
    for old in _files(database):
        with suppress(OSError):
            if _text_if_held(old) is None:
                old.unlink()
    path = database.with_name(f"{database.name}.{uuid.uuid4().hex[:12]}.server")
    draft = path.with_suffix(".draft")
    with draft.open("x") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(text, file=file, flush=True)
        draft.replace(path)  # So it is never seen unlocked or half written.
        pid = os.getpid()
        try:
            yield
        finally:
            if os.getpid() == pid:  # A forked child that exits leaves it to its parent.
                with suppress(OSError):
                    path.unlink()


def _files(database: Path) -> list[Path]:
    found = sorted(database.parent.glob("*.server"))
    return [path for path in found if path.name.rsplit(".", 2)[:-2] == [database.name]]


def _text_if_held(path: Path) -> bytes | None:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read()
    return None


def _network() -> str:
    """A container may share the folder, but its 127.0.0.1 is not ours."""
    namespace = Path("/proc/self/ns/net")
    return f"{socket.gethostname()} {namespace.readlink()}" if namespace.exists() else ""
