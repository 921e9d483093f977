"""What lies under a file object that `ctx.artifacts.open` gives for reading."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any

from stepwell_store.files.streams import PIECE_BYTES
from stepwell_store.protocol import limits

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
        if place < 0:  # As a real file does, which zipfile counts on.
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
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
