"""Writing an answer to a path or a binary file as it arrives."""

import errno
import hashlib
import io
import os
import stat
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

import httpx

from stepwell.client import exchanges
from stepwell.client.exchanges import Query, Tries
from stepwell.client.operations import Offload, Operation, Receive, Send
from stepwell.client.server import ANY_TYPE, Server, carries
from stepwell.client.sources import BLOCK_BYTES, Local, Progress, check_binary
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.resources import FileInfo, Version

Stored: TypeAlias = FileInfo | Version
Fill: TypeAlias = Callable[[IO[bytes]], Operation[None]]


def save(to: Local, fill: Fill, executable: bool | None = None) -> Operation[None]:
    """A path gets all that `fill` writes, or stays as it was."""
    if not isinstance(to, str | os.PathLike):
        check_binary(to, "write")
        return (yield from fill(to))
    if Path(to).exists() and not Path(to).is_file():  # A device or a pipe is not to be replaced.
        with (yield Offload(partial(open, to, "wb"))) as file:
            return (yield from fill(file))
    path = Path(to).resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            mode = (path if path.exists() else draft).stat().st_mode
            draft.chmod(permissions(mode, executable))
            yield from fill(file)
            yield Offload(file.flush)
            yield Offload(partial(os.fsync, file.fileno()))
        yield Offload(partial(draft.replace, path))
    finally:
        draft.unlink(missing_ok=True)


def permissions(mode: int, executable: bool | None) -> int:
    """Whoever may read an executable file may execute it."""
    mode &= 0o777
    if executable is None or executable == bool(mode & stat.S_IXUSR):
        return mode
    return mode | stat.S_IXUSR | (mode & 0o444) >> 2 if executable else mode & ~0o111


def document(
    server: Server, path: str, query: Query, media_type: str, to: Local | None
) -> Operation[bytes]:
    """An archive or a patch. With `to` it goes there, and the result is empty."""
    memory, fill = io.BytesIO(), partial(_fill, server, path, query, media_type)
    yield from save(memory if to is None else to, fill)
    return memory.getvalue()


def _fill(
    server: Server, path: str, query: Query, media_type: str, file: IO[bytes]
) -> Operation[None]:
    """If it breaks off, start again where that is safe."""
    send, tries = Send("GET", path, exchanges.parameters(query), stream=media_type), Tries(server)
    start = file.tell() if file.seekable() else None
    while True:
        response = yield from exchanges.response_to(server, send, tries)
        if not carries(response, media_type):
            raise exchanges.bad_response(server, response)
        block = bytearray()
        try:
            while (chunk := (yield Receive())) is not None:
                block += chunk
                if len(block) >= BLOCK_BYTES:
                    yield from _flush(block, file)
            return (yield from _flush(block, file))
        except httpx.RequestError as error:
            failure = _broken_off(server, "its answer", exchanges.cause_of(error))
        # The files may have changed meanwhile, so the rest of a second answer would not fit.
        if start is None or not (yield Offload(partial(_rewound, file, start))):
            raise failure
        yield tries.pause_or_raise(failure)


def export(
    server: Server, workspace: str, wanted: Stored, progress: Progress | None, file: IO[bytes]
) -> Operation[None]:
    """One version's bytes. If they break off, go on from there.

    The last block is written only once the hash is right, so that a wrong file is a short one.
    """
    query = exchanges.parameters({"path": wanted.path, "version": wanted.version})
    tries, size, digest = Tries(server), wanted.size_bytes or 0, hashlib.sha256()
    done, block = 0, bytearray()
    while True:
        start, headers = done, {"Range": f"bytes={done}-"} if done else {}
        send = Send("GET", f"{workspace}/exports", query, stream=ANY_TYPE, headers=headers)
        response = yield from exchanges.response_to(server, send, tries)
        if not carries(response, ANY_TYPE):
            raise exchanges.bad_response(server, response)
        repeated = 0 if response.status_code == 206 else done  # A proxy may ignore the range.
        cause = "the answer ended early"
        try:
            while done <= size and (chunk := (yield Receive())) is not None:
                chunk, repeated = chunk[repeated:], max(repeated - len(chunk), 0)
                digest.update(chunk)
                block += chunk
                done += len(chunk)
                if len(block) >= BLOCK_BYTES and done < size:
                    yield from _flush(block, file)
                    if progress:
                        progress(done, size)
        except httpx.RequestError as error:
            cause = exchanges.cause_of(error)
        if done >= size:
            break
        if done > start:
            tries = Tries(server)
        place = f"{quoted(wanted.path)} at byte {done:,}"
        yield tries.pause_or_raise(_broken_off(server, place, cause))
    yield from _finish(wanted, digest.hexdigest(), block, progress, file)


def inline(
    wanted: FileInfo, data: bytes, progress: Progress | None, file: IO[bytes]
) -> Operation[None]:
    """The same for bytes that came with the file's description."""
    return _finish(wanted, hashlib.sha256(data).hexdigest(), bytearray(data), progress, file)


def _finish(
    wanted: Stored, content_hash: str, last: bytearray, progress: Progress | None, file: IO[bytes]
) -> Operation[None]:
    if content_hash != wanted.content_hash:
        raise StepwellError(
            Code.CLIENT_BAD_RESPONSE,
            f"What arrived for {quoted(wanted.path)} does not have the file's hash. Check any "
            "proxy in front of the server, and the store with `stepwell verify`.",
        )
    yield from _flush(last, file)
    if progress:
        progress(wanted.size_bytes or 0, wanted.size_bytes)


def _broken_off(server: Server, what: str, cause: str) -> StepwellError:
    return StepwellError(
        Code.CLIENT_UNREACHABLE,
        f"{server.label} broke off {what}: {cause}. "
        "Check the network, the server's log, and the store with `stepwell verify`.",
    )


def _flush(block: bytearray, file: IO[bytes]) -> Operation[None]:
    while block:  # An unbuffered file may take only a part.
        taken = yield Offload(partial(file.write, bytes(block)))
        if taken is None and isinstance(file, io.FileIO):
            raise BlockingIOError(errno.EAGAIN, "It is in non-blocking mode, and full")
        del block[: taken or len(block)]


def _rewound(file: IO[bytes], start: int) -> bool:
    try:
        file.seek(start)
        file.truncate()
    except OSError:  # A compressing file says that it can seek, but only goes forward.
        return False
    return True
