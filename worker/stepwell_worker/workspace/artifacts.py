"""`ctx.artifacts`: the workspace, as a tool sees it."""

import builtins
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, TextIO, overload

from stepwell_store.files import content as contents
from stepwell_store.files import paths, rules
from stepwell_store.protocol.messages import Entry
from stepwell_store.protocol.resources import Deletion, File, FileInfo
from stepwell_worker.workspace import opening, reading
from stepwell_worker.workspace.checkout import checkout
from stepwell_worker.workspace.staging import Staging, forked_child
from stepwell_worker.workspace.view import is_file


class Artifacts:
    """A step sees its own changes at once. Others see them when it commits."""

    def __init__(self, staging: Staging) -> None:
        self._own_staging = staging
        self._pid = os.getpid()
        self._inherited: list[ExitStack] = []

    @property
    def _staging(self) -> Staging:
        """A forked child's writes would be lost with it, and nobody would answer its reads."""
        if os.getpid() != self._pid:
            raise forked_child()
        return self._own_staging

    def write(
        self,
        path: str,
        content: str | bytes | bytearray | memoryview,
        mime_type: str | None = None,
        *,
        if_version: int | None = None,
        executable: bool | None = None,
    ) -> FileInfo:
        """Stage a new version of `path`; with `if_version`, only over that one (0: over none).

        It stays `executable` or not, as it was, unless that is given.
        """
        path = paths.normalize(path)
        file = contents.prepare(path, content, mime_type, self._staging.max_write_bytes)
        with self._staging as staging:
            if if_version is not None:
                check_version(staging, path, if_version)
            return info_of(staging.write(path, file, executable))

    @overload
    def open(
        self,
        path: str,
        mode: Literal["rb", "wb"] = "rb",
        mime_type: str | None = None,
        *,
        executable: bool | None = None,
        version: int | None = None,
    ) -> BinaryIO: ...
    @overload
    def open(
        self,
        path: str,
        mode: Literal["r", "w"],
        mime_type: str | None = None,
        *,
        executable: bool | None = None,
        version: int | None = None,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> TextIO: ...
    def open(
        self,
        path: str,
        mode: str = "rb",
        mime_type: str | None = None,
        *,
        executable: bool | None = None,
        version: int | None = None,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> Any:
        """A file object for a file of any size. The modes are `rb`, `r`, `wb` and `w`.

        One that is written is staged when it is closed, unless its `with` block raised. Text is
        UTF-8 by default, and is read as by Python's `open`, less any byte order mark.
        """
        path, text = paths.normalize(path), opening.Text(encoding, errors, newline)
        opening.check_mode(mode, text, version)
        if mode in ("rb", "r"):
            file = opening.to_read(lambda: self._staging, path, version)
            return file if mode == "rb" else text.reader(file)
        writer = opening.to_write(self._staging, path, mode == "w", mime_type, executable)
        return writer if mode == "wb" else text.writer(writer)

    def read(self, path: str, version: int | None = None) -> File | None:
        """The file at `path`, now or at an earlier `version`. None if there is no such file."""
        with self._staging as staging:
            if (entry := reading.find(staging, paths.normalize(path), version)) is None:
                return None
            return File(*_fields(entry), staging.content(entry), executable=entry.executable)

    def list(self, glob: str | None = None) -> builtins.list[FileInfo]:
        """The files that match `glob`, sorted by path."""
        return self.page(glob, 0, None)[0]

    def page(
        self, glob: str | None, offset: int, limit: int | None
    ) -> tuple[builtins.list[FileInfo], int]:
        """Part of `list(glob)`, and the length of the whole."""
        with self._staging as staging:
            found, total = staging.page(glob, offset, limit)
        return [info_of(entry) for entry in found], total

    def delete(self, path: str) -> Deletion:
        """Stage a file's deletion. Its earlier versions stay readable."""
        with self._staging as staging:
            entry = staging.delete(paths.normalize(path))
        return Deletion(entry.path, entry.version)

    def move(self, source: str, target: str) -> FileInfo:
        """Stage the deletion of `source`, and its content and media type at the free `target`."""
        with self._staging as staging:
            return info_of(staging.move(paths.normalize(source), paths.normalize(target)))

    @contextmanager
    def checkout(
        self, glob: str | None = None, write_back: str | None = None, *, gitignore: bool = False
    ) -> Iterator[Path]:
        """Lay the files that match `glob` in a temporary folder. It is not a sandbox.

        A clean exit stages all that was added, changed or removed under `write_back`, or raises
        and stages none of it. With `gitignore`, it leaves out new files that git would ignore.
        """
        with ExitStack() as stack:
            try:
                yield stack.enter_context(checkout(self._staging, glob, write_back, gitignore))
            finally:
                # A forked child leaves the folder to its parent. Collecting it would remove it too.
                if os.getpid() != self._pid:
                    self._inherited.append(stack.pop_all())


def check_version(staging: Staging, path: str, expected: int) -> None:
    latest = staging.latest(path)
    present = latest.version if latest and is_file(latest) else 0
    if present != expected:
        raise rules.version_conflict(path, expected, present)


def _fields(entry: Entry) -> tuple[str, int, str, int, str]:
    mime_type, content_hash = entry.mime_type or "", entry.content_hash or ""
    return entry.path, entry.version, mime_type, entry.size or 0, content_hash


def info_of(entry: Entry) -> FileInfo:
    return FileInfo(*_fields(entry), executable=entry.executable)
