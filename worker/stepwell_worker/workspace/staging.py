"""One attempt's changes, laid over the committed files."""

import threading
from bisect import insort
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import cast

from stepwell_store.files import paths, rules
from stepwell_store.files.content import Content, digest
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Attach, Copy, Delete, Entry, FileChange, Write
from stepwell_worker.workspace.memory import Spool
from stepwell_worker.workspace.view import View, as_kind, count_under, is_file

_SMALL_BYTES = 16 * limits.KIB
"""A step's first bytes stay as they are, so a small step needs no spool."""
_CACHED_STEP_BYTES = 8 * limits.MIB
"""A larger step would push the other runs' files out of the cache."""


class Staging:
    """Checks and holds an attempt's file changes, until they are sealed into its write event.

    Paths are normalised already. Whatever a method refuses, it has not done in part.
    """

    def __init__(self, view: View, max_write_bytes: int, max_file_bytes: int) -> None:
        self.view = view
        self.max_write_bytes = max_write_bytes
        self.max_file_bytes = max_file_bytes
        self.is_restore = False
        """Such a step may make more changes than another."""
        self.unclosed: dict[Callable[[], None], str] = {}
        """The paths that are open for writing, by what to call if the attempt ends first."""
        self._lock = threading.RLock()
        self._closed = self._sealed = False
        self._on_close: list[Callable[[], None]] = []
        # An entry stands for a write whose content is in the spool.
        self._changes: list[FileChange | Entry] = []
        self._spool: Spool | None = None
        self._size = 0
        self._file_count = view.file_count
        self._entries: dict[str, Entry] = {}
        self._versions: dict[tuple[str, int], Entry] = {}
        self._contents: dict[str, str | bytes] = {}
        # Sorted paths, one for each time that a file came to be, or ceased to.
        self._added: list[str] = []
        self._removed: list[str] = []

    def __enter__(self) -> "Staging":
        """A tool may use its workspace from several threads, or after its attempt is over."""
        self._lock.acquire()
        if self._closed:
            self._lock.release()
            raise attempt_ended()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def latest(self, path: str, with_content: bool = False) -> Entry | None:
        return self._entries.get(path) or self.view.entry(path, with_content)

    def numbered(self, path: str, version: int) -> Entry:
        return self._versions.get((path, version)) or self.view.numbered(path, version)

    def content(self, entry: Entry) -> str | bytes:
        staged = self._staged(entry.content_hash or "")
        return self.view.content(entry) if staged is None else as_kind(staged, entry)

    def contents(self, keys: list[str]) -> dict[str, str | bytes]:
        """By hash, in one round trip at most. None may be a streamed file's."""
        found = {key: staged for key in keys if (staged := self._staged(key)) is not None}
        return found | self.view.contents([key for key in keys if key not in found])

    def page(self, glob: str | None, offset: int, limit: int | None) -> tuple[list[Entry], int]:
        if not self._entries:
            return self.view.page(glob, offset, limit)
        matcher = compile_glob(glob)
        merged = {entry.path: entry for entry in self.view.page(glob, 0, None)[0]}
        merged |= {path: entry for path, entry in self._entries.items() if matcher.matches(path)}
        files = [entry for _, entry in sorted(merged.items()) if is_file(entry)]
        return files[offset:][:limit], len(files)

    def write(self, path: str, file: Content, executable: bool | None = None) -> Entry:
        """With no `executable`, the path keeps what it had."""
        key, size = digest(file.data).hex(), len(file.data)
        self._check_room(size)
        version, latest = self._next_version(path)
        executable, is_new = _resolved(executable, latest), latest is None
        entry = Entry(path, version, file.mime_type, size, key, file.is_text, executable)
        change: Write | Entry = entry
        if self._size + size <= _SMALL_BYTES:
            value = self._contents[key] = file.data.decode() if file.is_text else file.data
            change = Write(path, value, file.mime_type, executable)
        else:
            spool = self._spool = self._spool or Spool()
            spool.add(key, file.data)
        self._size += size
        return self._stage(change, entry, is_new)

    def check_writable(self, path: str) -> None:
        self._check_room()
        self._next_version(path)

    def attach(
        self, path: str, upload: Entry, mime_type: str, is_text: bool, executable: bool | None
    ) -> Entry:
        """A new version with an upload's content. It `is_text` only if that is UTF-8, too."""
        self._check_room()
        version, latest = self._next_version(path)
        flags = is_text and upload.is_text, _resolved(executable, latest)
        facts = mime_type, upload.size, upload.content_hash, *flags, upload.is_streamed
        change = Attach(path, upload.path, mime_type, *flags)
        return self._stage(change, Entry(path, version, *facts), latest is None)

    def copy(self, source: Entry, path: str) -> Entry:
        """A new version like `source`, with the content of that earlier one. No bytes travel."""
        self._check_room()
        version, latest = self._next_version(path)
        change = Copy(path, source.path, source.version, source.executable)
        return self._stage(change, replace(source, path=path, version=version), latest is None)

    def delete(self, path: str) -> Entry:
        self._check_room()
        version = self._existing(path).version + 1
        self._count(path, -1)
        return self._stage(Delete(path), Entry(path, version, None, None, None, False))

    def move(self, source: str, target: str) -> Entry:
        moved = self._existing(source)
        if is_file(self.latest(target)):
            raise StepwellError(
                Code.ARTIFACT_EXISTS,
                f"There is already a file {quoted(target)}. Delete it first, or use another path.",
            )
        with self.atomic():
            self.delete(source)
            return self.copy(moved, target)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Undo what the block staged if it raises."""
        kept = self._entries.copy(), self._versions.copy(), self._added[:], self._removed[:]
        length, size, file_count = len(self._changes), self._size, self._file_count
        try:
            yield
        except BaseException:
            self._entries, self._versions, self._added, self._removed = kept
            self._size, self._file_count = size, file_count
            del self._changes[length:]
            raise

    def reset_limits(self) -> None:
        """Keep what is staged, but count none of it against the step's limits."""
        self._changes, self._size = [], 0

    def on_close(self, clean_up: Callable[[], None]) -> None:
        """Call this when the attempt is over, on whichever thread ends it."""
        self._on_close.append(clean_up)

    def discard(self) -> None:
        self._closed = True  # Without the lock, which a tool that is being abandoned may hold.
        if not self._sealed:
            self._spool = None
        while self.unclosed:
            with suppress(KeyError):
                self.unclosed.popitem()[0]()
        while self._on_close:
            with suppress(IndexError):  # Two threads may end it at once.
                self._on_close.pop()()

    def seal(self) -> None:
        with self._lock:
            if self.unclosed and (left_open := list(self.unclosed.values())):
                raise _left_open(left_open[0])
            self._sealed = True
            self.discard()

    @property
    def size(self) -> int:
        return self._size

    def paths(self) -> Iterator[str]:
        """Those of `changes`, without reading any content."""
        return (change.path for change in self._changes)

    def changes(self) -> list[FileChange]:
        """Once it is sealed: all that was staged, with its content."""
        if (spool := self._spool) is None:
            return cast("list[FileChange]", self._changes)
        return [_write(each, spool) if isinstance(each, Entry) else each for each in self._changes]

    def committed(self) -> None:
        spool, self._spool = self._spool, None  # The tool may have kept its context.
        contents = self._contents
        if spool and self._size <= _CACHED_STEP_BYTES:
            contents = contents | spool.in_memory
        self.view.record_commit(self._entries.values(), contents, self._file_count)

    def _staged(self, key: str) -> str | bytes | None:
        spool = self._spool
        if self._closed:  # Just now, while an abandoned tool was reading.
            raise attempt_ended()
        return spool.read(key) if spool and key in spool else self._contents.get(key)

    def _existing(self, path: str) -> Entry:
        entry = self.latest(path)
        if entry is None or not is_file(entry):
            raise rules.no_such_file(path)
        return entry

    def _check_room(self, size: int = 0) -> None:
        if self.is_restore:
            rules.check_restore_size(len(self._changes) + 1)
        else:
            rules.check_step_size(len(self._changes) + 1, self._size + size)

    def _next_version(self, path: str) -> tuple[int, Entry | None]:
        """Check that `path` can be a file. Gives its next version, and the file that is there."""
        self.view.prepare_writes([path])
        latest = self.latest(path)
        if is_new := not is_file(latest):
            for folder in paths.ancestors(path):
                if is_file(self.latest(folder)):
                    raise rules.is_under_a_file(path, folder)
            staged = count_under(self._added, path) - count_under(self._removed, path)
            if staged + self.view.count_under(path) > 0:
                raise rules.is_a_folder(path)
            rules.check_file_count(self._file_count + 1)
        return latest.version + 1 if latest else 1, None if is_new else latest

    def _count(self, path: str, change: int) -> None:
        self._file_count += change
        insort(self._added if change > 0 else self._removed, path)

    def _stage(self, change: FileChange | Entry, entry: Entry, is_new: bool = False) -> Entry:
        if is_new:
            self._count(entry.path, 1)
        self._changes.append(change)
        self._entries[entry.path] = self._versions[entry.path, entry.version] = entry
        return entry


def _write(entry: Entry, spool: Spool) -> Write:
    content = as_kind(spool.read(entry.content_hash or ""), entry)
    return Write(entry.path, content, cast("str", entry.mime_type), entry.executable)


def _resolved(executable: bool | None, latest: Entry | None) -> bool:
    return bool(latest and latest.executable) if executable is None else bool(executable)


def _left_open(path: str) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_NOT_CLOSED,
        f"The tool returned while {quoted(path)} was open for writing, so it may not be whole. "
        "Close it, or open it in a `with` block.",
    )


def attempt_ended() -> StepwellError:
    return StepwellError(
        Code.STEP_ENDED, "This attempt is over, so it can no longer read or write files."
    )


def forked_child() -> StepwellError:
    return StepwellError(
        Code.STEP_FORKED_CHILD,
        "A forked child cannot use ctx. Read the files before forking, and send the results back "
        "for the tool to write.",
    )
