"""Where a process keeps files' content, so that its memory does not grow with its slots."""

import os
import sys
import tempfile
import threading
from collections import OrderedDict
from io import FileIO

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError

STAGED_BYTES = 64 * limits.MIB
CACHED_BYTES = 32 * limits.MIB
_ENTRY_BYTES = 256
"""What a cached item costs besides its content."""


class Cache:
    """Committed content by hash, which makes it true for every run. The least used goes first."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._items: OrderedDict[str, tuple[str | bytes, int]] = OrderedDict()
        self._size = 0

    def get(self, key: str) -> str | bytes | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def update(self, contents: dict[str, str | bytes]) -> None:
        with self._lock:
            for key, content in contents.items():
                if key not in self._items:
                    size = sys.getsizeof(content) + _ENTRY_BYTES
                    self._items[key] = content, size
                    self._size += size
            while self._size > self._capacity:
                self._size -= self._items.popitem(last=False)[1][1]


class Allowance:
    """Bytes that are taken if they are free. Nobody waits for them."""

    def __init__(self, free: int) -> None:
        self.free = free
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.RLock()  # The collector may give bytes back in the midst of `take`.

    def take(self, size: int) -> bool:
        with self._lock:
            if size > self.free:
                return False
            self.free -= size
            return True

    def give_back(self, size: int) -> None:
        with self._lock:
            self.free += size


cache = Cache(CACHED_BYTES)
allowance = Allowance(STAGED_BYTES)
# Another thread may have held either lock at the fork.
os.register_at_fork(after_in_child=cache.reset)
os.register_at_fork(after_in_child=allowance.renew_lock)


class Spool:
    """An attempt's staged bytes by hash: in memory while the process's allowance lasts, and then
    in a temporary file that has no name.

    Both are freed with the last reference, and not by a call: an abandoned tool may be writing.
    """

    def __init__(self) -> None:
        self.in_memory: dict[str, bytes] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._file: FileIO | None = None
        self._end = 0
        self._allowance = allowance
        self._pid = os.getpid()

    def __contains__(self, key: str) -> bool:
        return key in self.in_memory or key in self._places

    def add(self, key: str, data: bytes) -> None:
        if key in self:
            return
        if self._allowance.take(len(data)):
            self.in_memory[key] = data
            return
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            done = 0
            while done < len(data):
                done += os.pwrite(self._file.fileno(), memoryview(data)[done:], self._end + done)
        except OSError as error:
            raise staging_failed(error) from None
        self._places[key] = len(data), self._end
        self._end += len(data)

    def read(self, key: str) -> bytes:
        if self._file is None or key in self.in_memory:
            return self.in_memory[key]
        try:
            return os.pread(self._file.fileno(), *self._places[key])
        except OSError as error:
            raise staging_failed(error) from None

    def __del__(self) -> None:
        self._allowance.give_back(sum(map(len, self.in_memory.values())))
        if self._file:
            with self._file:
                if os.getpid() == self._pid:  # Or a forked child's copy would keep the space.
                    self._file.truncate(0)


def staging_failed(error: OSError) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_STAGING_FAILED,
        f"The worker could not keep this step's files in its temporary folder: {error.strerror}. "
        "Free space there, or set TMPDIR to a folder that has more.",
    )
