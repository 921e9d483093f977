"""`ctx.artifacts`: one attempt's writes, laid over the committed files."""

import builtins
import threading
from collections import Counter

from stepwell_store import content as contents
from stepwell_store import paths, rules
from stepwell_store.errors import StepwellError
from stepwell_store.files import File, FileInfo, digest
from stepwell_store.globs import compile_glob
from stepwell_store.messages import Entry, Write
from stepwell_worker.view import View, is_file


class Artifacts:
    """The run's workspace. A step sees its own writes at once; others see them when it commits."""

    def __init__(self, view: View, max_write_bytes: int) -> None:
        self._view = view
        self._max_write_bytes = max_write_bytes
        self._lock = threading.RLock()
        self._closed = False
        self._writes: list[Write] = []
        self._size = 0
        self._file_count = view.file_count
        self._entries: dict[str, Entry] = {}
        self._contents: dict[str, str | bytes] = {}
        self._folders: Counter[str] = Counter()

    def write(
        self, path: str, content: str | bytes | bytearray | memoryview, mime_type: str | None = None
    ) -> FileInfo:
        """Stage a new version of `path`."""
        path = paths.normalize(path)
        file = contents.prepare(path, content, mime_type, self._max_write_bytes)
        key = digest(file.data).hex()
        with self._lock:
            self._check_open()
            rules.check_step_size(len(self._writes) + 1, self._size + len(file.data))
            self._view.prepare_writes([path])
            latest = self._latest(path)
            if not is_file(latest):
                self._make_room(path)
            version = latest.version + 1 if latest else 1
            entry = Entry(path, version, file.mime_type, len(file.data), key, file.is_text)
            value = content if isinstance(content, str) else file.data
            if file.is_text and isinstance(value, bytes):
                value = value.decode()
            self._writes.append(Write(path, value, file.mime_type))
            self._entries[path], self._contents[path] = entry, value
            self._size += len(file.data)
        return _info(entry)

    def read(self, path: str) -> File | None:
        """The file at `path`, or None if there is none."""
        path = paths.normalize(path)
        with self._lock:
            self._check_open()
            entry = self._entries.get(path) or self._view.entry(path, with_content=True)
            if entry is None or not is_file(entry):
                return None
            content = self._contents[path] if path in self._contents else self._view.content(entry)
        return File(*_fields(entry), content)

    def list(self, glob: str | None = None) -> builtins.list[FileInfo]:
        """The files that match `glob`, sorted by path."""
        return self.page(glob, 0, None)[0]

    def page(
        self, glob: str | None, offset: int, limit: int | None
    ) -> tuple[builtins.list[FileInfo], int]:
        """Part of `list(glob)`, and the length of the whole."""
        with self._lock:
            self._check_open()
            if not self._entries:
                found, total = self._view.page(glob, offset, limit)
                return [_info(entry) for entry in found], total
            matcher = compile_glob(glob)
            merged = {entry.path: entry for entry in self._view.page(glob, 0, None)[0]}
            merged |= {path: e for path, e in self._entries.items() if matcher.matches(path)}
        files = [entry for _, entry in sorted(merged.items()) if is_file(entry)]
        return [_info(entry) for entry in files[offset:][:limit]], len(files)

    def _latest(self, path: str) -> Entry | None:
        return self._entries.get(path) or self._view.entry(path)

    def _make_room(self, path: str) -> None:
        folders = paths.ancestors(path)
        for folder in folders:
            if is_file(self._latest(folder)):
                raise rules.is_under_a_file(path, folder)
        if self._folders[path] + self._view.count_under(path) > 0:
            raise rules.is_a_folder(path)
        rules.check_file_count(self._file_count + 1)
        self._file_count += 1
        for folder in folders:
            self._folders[folder] += 1

    def _check_open(self) -> None:
        if self._closed:
            raise StepwellError(
                "step.ended", "This attempt is over, so it can no longer read or write files."
            )


class Staging:
    """The runner's side of an `Artifacts`, which is kept out of a tool's way."""

    def __init__(self, view: View, max_write_bytes: int) -> None:
        self.artifacts = Artifacts(view, max_write_bytes)

    def discard(self) -> None:
        # Without the lock, which a tool that is being abandoned may hold.
        self.artifacts._closed = True

    def seal(self) -> list[Write]:
        with self.artifacts._lock:
            self.discard()
            return self.artifacts._writes

    def committed(self) -> None:
        own = self.artifacts
        by_hash = {own._entries[p].content_hash or "": c for p, c in own._contents.items()}
        own._view.absorb(own._entries.values(), by_hash, own._file_count)


def _fields(entry: Entry) -> tuple[str, int, str, int, str]:
    return (
        entry.path,
        entry.version,
        entry.mime_type or "",
        entry.size or 0,
        entry.content_hash or "",
    )


def _info(entry: Entry) -> FileInfo:
    return FileInfo(*_fields(entry))
