"""`ctx.artifacts`: the workspace, as a tool sees it."""

import builtins
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal, TextIO, overload

from stepwell_store.files import content as contents
from stepwell_store.files import media_types, paths, rules
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Entry
from stepwell_store.protocol.resources import Deletion, File, FileInfo
from stepwell_worker.workspace import reading
from stepwell_worker.workspace.checkout import checkout
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.streams import Reader, TextWriter, Writer
from stepwell_worker.workspace.uploading import upload
from stepwell_worker.workspace.view import is_file

_READ_BUFFER_BYTES = 64 * limits.KIB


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
            raise StepwellError(
                Code.STEP_FORKED_CHILD,
                "A forked child cannot use ctx. Read the files before forking, and send the "
                "results back for the tool to write.",
            )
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
        path = paths.normalize(path)
        if mode not in ("rb", "r", "wb", "w"):
            raise StepwellError(
                Code.ARTIFACT_INVALID_MODE,
                f"A file is opened as 'rb', 'r', 'wb' or 'w', not as {mode!r}. To add to one, "
                "open it to read and to write, and copy it over.",
            )
        if mode == "wb":
            return self._writer(path, False, mime_type, executable)
        if mode == "w":
            writer = self._writer(path, True, mime_type, executable)
            return TextWriter(writer, encoding=encoding or "utf-8", errors=errors, newline=newline)
        with self._staging as staging:
            if (entry := _find(staging, path, version)) is None:
                raise rules.no_such_file(path)
        raw = Reader(
            path, entry.size or 0, lambda at, size: reading.part(self._staging, entry, at, size)
        )
        file = io.BufferedReader(raw, _READ_BUFFER_BYTES)
        return (
            file
            if mode == "rb"
            else io.TextIOWrapper(file, encoding or "utf-8-sig", errors, newline)
        )

    def _writer(
        self, path: str, is_str: bool, mime_type: str | None, executable: bool | None
    ) -> Writer:
        kind = (
            media_types.inferred(path, is_str)
            if mime_type is None
            else media_types.checked(mime_type)
        )

        def stage(file: IO[bytes]) -> None:
            uploaded = upload(self._staging, path, file)
            with self._staging as staging:
                staging.attach(
                    path, uploaded, kind, is_str or media_types.is_textual(kind), executable
                )

        with self._staging as staging:
            staging.check_writable(path)
            writer = Writer(path, staging.max_file_bytes, stage)
            staging.writers = [each for each in staging.writers if not each.closed] + [writer]
        return writer

    def read(self, path: str, version: int | None = None) -> File | None:
        """The file at `path`, now or at an earlier `version`. None if there is no such file."""
        with self._staging as staging:
            if (entry := _find(staging, paths.normalize(path), version)) is None:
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
    def checkout(self, glob: str | None = None, write_back: str | None = None) -> Iterator[Path]:
        """Lay the files that match `glob` in a temporary folder. It is not a sandbox.

        A clean exit stages all that was added, changed or removed under `write_back`, or raises
        and stages none of it.
        """
        with ExitStack() as stack:
            try:
                yield stack.enter_context(checkout(self._staging, glob, write_back))
            finally:
                # A forked child leaves the folder to its parent. Collecting it would remove it too.
                if os.getpid() != self._pid:
                    self._inherited.append(stack.pop_all())


def check_version(staging: Staging, path: str, expected: int) -> None:
    latest = staging.latest(path)
    present = latest.version if latest and is_file(latest) else 0
    if present != expected:
        raise rules.version_conflict(path, expected, present)


def _find(staging: Staging, path: str, version: int | None) -> Entry | None:
    if version is not None and (type(version) is not int or version < 1):
        raise StepwellError(Code.ARTIFACT_INVALID_VERSION, "A version is a whole number from 1.")
    entry = staging.latest(path, with_content=version is None)
    if entry and version is not None and version != entry.version:
        if version > entry.version:
            raise rules.no_such_version(path, version, entry.version)
        entry = staging.numbered(path, version)
    return entry if is_file(entry) else None


def _fields(entry: Entry) -> tuple[str, int, str, int, str]:
    mime_type, content_hash = entry.mime_type or "", entry.content_hash or ""
    return entry.path, entry.version, mime_type, entry.size or 0, content_hash


def info_of(entry: Entry) -> FileInfo:
    return FileInfo(*_fields(entry), executable=entry.executable)
