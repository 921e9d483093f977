"""The file objects that `ctx.artifacts.open` gives for writing."""

import io
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from stepwell_store.files.streams import too_large
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import StepwellError, quoted
from stepwell_worker.workspace.memory import staging_failed
from stepwell_worker.workspace.staging import Staging, attempt_ended, forked_child

_IN_MEMORY_BYTES = 64 * limits.KIB


class Writer(io.BufferedIOBase):
    """Gathers a file in a temporary one, so it can seek. Closing it hands that to `stage`.

    That file has no buffer, which a forked child could flush into it a second time. This is no
    `BufferedWriter`, since pandas would take the `name` of one for a path on this machine.
    """

    mode = "wb"

    def __init__(self, staging: Staging, name: str, stage: Callable[[IO[bytes]], None]) -> None:
        self.name = name
        self._staging = staging
        self._stage = stage
        self._file: IO[bytes] = io.BytesIO()
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._fault: StepwellError | None = None
        """Once some bytes are lost, it takes no more and is never staged."""
        staging.unclosed[self._abandon] = name

    @property
    def closed(self) -> bool:
        return self._file.closed

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        size = memoryview(data).nbytes
        with self._usable():
            self._make_room(self._file.tell() + size)
            try:
                _write_all(self._file, data, size)
            except OSError as error:
                raise self._fail(staging_failed(error)) from None
        return size

    def read(self, size: int | None = -1, /) -> bytes:
        """Pillow goes back over what it has written of a TIFF with several pages."""
        with self._usable():
            return self._file.read(-1 if size is None else size)

    def tell(self) -> int:
        return self.seek(0, os.SEEK_CUR)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        with self._usable():
            return self._file.seek(offset, whence)

    def truncate(self, size: int | None = None, /) -> int:
        with self._usable():
            size = self.tell() if size is None else size
            self._make_room(size)
            self._move_to_disk()  # In memory, it would not grow.
            return self._file.truncate(size)

    def flush(self) -> None:
        self._usable()

    def fileno(self) -> int:
        """So that a subprocess, or a library in C, can write to it."""
        with self._usable():
            self._move_to_disk()
            return self._file.fileno()

    def close(self) -> None:
        if self.closed:
            return
        try:
            with self._usable():
                if not self.closed:
                    self._usable()  # Another thread may have met a fault meanwhile.
                    self._stage(self._file)
                    self.discard()
        except OSError as error:
            raise staging_failed(error) from None
        finally:
            self.discard()

    def discard(self) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                self._free_space()
                self._file.close()
            self._staging.unclosed.pop(self._abandon, None)
        else:
            self._file.close()

    def __exit__(self, failure: object, *_: object) -> None:
        self.discard() if failure else self.close()

    def __del__(self) -> None:
        self._file.close()

    def _abandon(self) -> None:
        """It stays open: the tool may go on writing to a descriptor, which must not be reused."""
        self._fault = attempt_ended()
        if self._lock.acquire(blocking=False):
            self._free_space()
            self._lock.release()

    def _free_space(self) -> None:
        """Closing is not enough while a child process has it open too."""
        with suppress(OSError, ValueError):
            self._file.truncate(0)

    def _usable(self) -> "threading.RLock":
        if os.getpid() != self._pid:
            raise forked_child()
        if self._fault:
            raise StepwellError(self._fault.code, self._fault.message)
        return self._lock

    def _fail(self, fault: StepwellError) -> StepwellError:
        self._fault = StepwellError(fault.code, fault.message)  # With no traceback to hold.
        self._free_space()
        return fault

    def _make_room(self, size: int) -> None:
        if size > self._staging.max_file_bytes:
            raise self._fail(too_large(quoted(self.name), self._staging.max_file_bytes))
        if size > _IN_MEMORY_BYTES:
            self._move_to_disk()

    def _move_to_disk(self) -> None:
        if isinstance(small := self._file, io.BytesIO):
            data = small.getvalue()
            try:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                _write_all(self._file, data, len(data))
                self._file.seek(small.tell())
            except OSError as error:
                raise self._fail(staging_failed(error)) from None


def _write_all(file: IO[bytes], data: Any, size: int) -> None:
    done = file.write(data)
    while done < size:
        done += file.write(memoryview(data).cast("B")[done:])


class TextWriter(io.TextIOWrapper):
    mode = "w"

    def __init__(self, writer: Writer, *options: Any) -> None:
        super().__init__(writer, *options)
        self._writer = writer

    def fileno(self) -> int:
        self.flush()  # What a subprocess writes comes after what the tool has written.
        return super().fileno()

    def __exit__(self, failure: object, *_: object) -> None:
        self._writer.discard() if failure else self.close()

    def __del__(self) -> None:
        """Being collected is not being closed, so it stages nothing."""
