"""The file objects of `ctx.artifacts.open`."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from stepwell_store.files.streams import PIECE_BYTES, too_large
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import StepwellError, quoted
from stepwell_worker.workspace.memory import staging_failed

_IN_MEMORY_BYTES = 64 * limits.KIB
_ALIGNMENT = 64 * limits.KIB
"""A read starts a little early, since formats with an index at the end seek back in small steps."""


class Reader(io.RawIOBase):
    """One version's bytes. It holds the last part that it fetched, and reads ahead in sequence."""

    mode = "rb"

    def __init__(self, name: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.name = name
        self._size = size
        self._fetch = fetch
        self._part = memoryview(b"")
        self._part_at = self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        place = offset + (0, self._at, self._size)[whence]
        if place < 0:
            raise OSError(22, "Invalid argument")  # As a real file does, which zipfile counts on.
        self._at = place
        return place

    def readinto(self, buffer: Any, /) -> int:
        with memoryview(buffer) as view, view.cast("B") as target:
            data = self._next(len(target))
            target[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(self._size), b""))

    def close(self) -> None:
        self._part = memoryview(b"")
        super().close()

    def _next(self, most: int) -> memoryview:
        if self._at >= self._size:
            return memoryview(b"")
        end = self._part_at + len(self._part)
        if not self._part_at <= self._at < end:
            follows = bool(self._part) and self._at == end
            start = self._at if follows else self._at - self._at % _ALIGNMENT
            wanted = PIECE_BYTES if follows else min(self._at - start + most, PIECE_BYTES)
            self._part, self._part_at = memoryview(self._fetch(start, wanted)), start
        data = self._part[self._at - self._part_at :][:most]
        self._at += len(data)
        return data


class Writer(io.BufferedIOBase):
    """Gathers a file in a temporary one, so it can seek. Closing it hands that to `stage`.

    It is no `BufferedWriter`, since pandas would take the `name` of one for a path on this machine.
    """

    mode = "wb"

    def __init__(self, name: str, max_bytes: int, stage: Callable[[IO[bytes]], None]) -> None:
        self.name = name
        self._max_bytes = max_bytes
        self._stage = stage
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._fault: StepwellError | None = None

    @property
    def closed(self) -> bool:
        return self._file.closed

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        with self._guarded():
            if self._file.tell() + memoryview(data).nbytes > self._max_bytes:
                raise too_large(quoted(self.name), self._max_bytes)
            return self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self.flush()
        return self._file.seek(offset, whence)

    def truncate(self, size: int | None = None, /) -> int:
        size = self.tell() if size is None else size
        with self._guarded():
            self._file.rollover()  # In memory, it would not grow.
            self._file.truncate(size)
        return size

    def flush(self) -> None:
        with self._guarded():
            self._file.flush()

    def fileno(self) -> int:
        """So that a subprocess, or a library in C, can write to it."""
        with self._guarded():
            return self._file.fileno()

    def close(self) -> None:
        if self.closed:
            return
        try:
            self.flush()
            self._stage(self._file)
        finally:
            self.discard()

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()

    def __exit__(self, failure: object, *_: object) -> None:
        self.discard() if failure else self.close()

    def __del__(self) -> None:
        self.discard()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Once some bytes are lost, it takes no more and is never staged."""
        if self._fault:
            raise self._fault
        try:
            yield
        except OSError as error:
            self._fault = staging_failed(error)
            raise self._fault from None
        except StepwellError as error:
            self._fault = error
            raise


class TextWriter(io.TextIOWrapper):
    mode = "w"

    def __init__(self, writer: Writer, **options: Any) -> None:
        super().__init__(writer, **options)
        self._writer = writer

    def __exit__(self, failure: object, *_: object) -> None:
        self._writer.discard() if failure else self.close()

    def __del__(self) -> None:
        """Being collected is not being closed, so it stages nothing."""
