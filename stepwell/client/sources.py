"""A binary file as a request's body, read a block at a time."""

import asyncio
import io
import os
from collections.abc import AsyncIterator, Callable, Iterator
from typing import IO, Any, TypeAlias

import httpcore

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError

Local: TypeAlias = str | os.PathLike[str] | IO[bytes]
Progress: TypeAlias = Callable[[int, int | None], object]
"""Is told how many bytes are done, and of how many if that is known."""

BLOCK_BYTES = limits.MIB


def check_binary(file: object, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise StepwellError(
            Code.REQUEST_INVALID,
            f"Give a path or a file that is open in binary mode, not {type(file).__name__}. "
            "For bytes in memory, use io.BytesIO.",
        )


class Source:
    """A file from its present position to its end. Making one, and `rewind`, may block."""

    def __init__(self, file: IO[bytes], progress: Progress | None) -> None:
        check_binary(file, "read")
        self._file, self._progress = file, progress
        self._start: int | None = None
        self.size: int | None = None
        self._done = 0
        if hasattr(file, "seekable") and file.seekable():
            try:
                start = file.tell()
                file.seek(0, os.SEEK_END)
            except OSError:  # Some, such as those of /proc, have no end to seek to.
                pass
            else:
                # A device says that it is empty, whatever it goes on to give.
                self._start, self.size = start, max(file.tell() - start, 0) or None
                file.seek(start)
        self._stamp = self._modified()

    @property
    def is_long(self) -> bool:
        return self.size is None or self.size > BLOCK_BYTES

    def rewind(self) -> bool:
        """Whether it can be sent again."""
        if self._done and self._start is not None:
            self._file.seek(self._start)
            self._done = 0
        return not self._done

    def blocks(self, watch: "AnswerWatch") -> Iterator[bytes]:
        while block := self._read():
            watch.check()
            yield block
            self._report()

    async def async_blocks(self, watch: "AnswerWatch") -> AsyncIterator[bytes]:
        while block := await asyncio.to_thread(self._read):
            watch.check()
            yield block
            self._report()

    def _read(self) -> bytes:
        """The last block is withheld if the file has changed, so that no torn one is stored."""
        if self._done == self.size:
            return b""
        wanted = BLOCK_BYTES if self.size is None else min(BLOCK_BYTES, self.size - self._done)
        block = self._file.read(wanted)
        if not isinstance(block, bytes | bytearray):
            message = "The file gave no bytes when read. Open it in binary mode, and blocking."
            raise StepwellError(Code.REQUEST_INVALID, message)
        self._done += len(block)
        is_torn = self._done == self.size and self._modified() != self._stamp
        if is_torn or (self.size and not block):
            message = "The file changed while it was being sent. Send it again when it is whole."
            raise StepwellError(Code.CLIENT_FILE_CHANGED, message)
        return block

    def _modified(self) -> tuple[int, int] | None:
        """Only of a plain file: asking a spooled one for its descriptor would write it out."""
        if not isinstance(getattr(self._file, "raw", self._file), io.FileIO):
            return None
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _report(self) -> None:
        if self._progress:
            self._progress(self._done, self.size)


class AnswerWatch:
    """Stops a body once the server has answered. httpx would first send all of it, if it ends.

    httpcore's `trace` extension shows the socket, but only that of a new connection.
    """

    def __init__(self) -> None:
        self._stream: Any = None

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "connect_unix_socket.complete")):
            self._stream = details["return_value"]
        elif event.endswith("start_tls.complete"):  # TLS sends records that are no answer.
            self._stream = None

    async def async_trace(self, event: str, details: dict[str, Any]) -> None:
        self.trace(event, details)

    def check(self) -> None:
        if self._stream and self._stream.get_extra_info("is_readable"):
            raise httpcore.WriteError  # On this, httpcore goes on to read the answer.
