"""Holding the bytes that wait for a client, so that slow clients cannot fill the memory."""

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from typing import IO

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError

PIECE_BYTES = 128 * limits.KIB
"""What one connection may hold by itself."""


class _Usage:
    """What all of this process's buffers hold. Readers' threads make buffers too."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.used = 0
        self._lock = threading.RLock()  # The collector may free a buffer inside `add`.

    def add(self, size: int) -> None:
        with self._lock:
            self.used += size

    def has_room(self, size: int) -> bool:
        return self.used + size <= self.most


MEMORY = _Usage(limits.BUFFER_MEMORY_BYTES)
DISK = _Usage(limits.BUFFER_DISK_BYTES)


class Buffer:
    """In memory while all buffers fit there, and otherwise in a temporary file with no name.

    Streams may share one, so its room is given back when the last of them lets go of it.
    """

    def __init__(self) -> None:
        self._data = bytearray()
        self._file: IO[bytes] | None = None
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def is_on_disk(self) -> bool:
        return self._file is not None

    def write(self, data: bytes) -> None:
        is_small = self._size + len(data) <= PIECE_BYTES
        if self._file is None and (is_small or MEMORY.has_room(len(data))):
            MEMORY.add(len(data))
            self._data += data
        else:
            self._write_to_disk(data)
        self._size += len(data)

    def read(self, start: int, size: int) -> bytes:
        if self._file is None:
            return bytes(memoryview(self._data)[start : start + size])
        return os.pread(self._file.fileno(), size, start)

    def take(self) -> bytes | bytearray:
        """All of it, which leaves this empty."""
        data = self._data if self._file is None else self.read(0, self._size)
        self.clear()
        return data

    def pieces(self) -> Iterator[bytes]:
        return (self.read(start, PIECE_BYTES) for start in range(0, self._size, PIECE_BYTES))

    def clear(self) -> None:
        file, size = self._file, self._size
        self._data, self._file, self._size = bytearray(), None, 0
        (MEMORY if file is None else DISK).add(-size)
        if file is not None:
            file.close()

    __del__ = clear

    def _write_to_disk(self, data: bytes) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                MEMORY.add(-self._size)
                DISK.add(self._size)
                data, self._data = bytes(self._data) + data, bytearray()
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise StepwellError(
                Code.STORE_UNAVAILABLE,
                f"The API is busy, and cannot use a temporary file ({error.strerror}). Try again "
                "soon, or set TMPDIR to a writable folder with room.",
            ) from None
        DISK.add(self._file.tell() - self._size)


def held(data: bytes) -> bytes | Buffer:
    """Part of a response, in the form in which it may wait for its reader."""
    if len(data) <= PIECE_BYTES:
        return data
    return gathered([data])


def gathered(parts: Iterable[bytes]) -> Buffer:
    """Like `held`, for bytes that need never be in memory all at once."""
    buffer = Buffer()
    for data in parts:
        fits = len(buffer) + len(data) <= PIECE_BYTES or MEMORY.has_room(len(data))
        if not ((fits and not buffer.is_on_disk) or DISK.has_room(len(data))):
            raise StepwellError(
                Code.STORE_UNAVAILABLE,
                "Too many large responses are waiting for slow clients. Try again soon.",
            )
        buffer.write(data)
    return buffer
