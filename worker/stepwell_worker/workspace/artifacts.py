"""`ctx.artifacts`: the workspace, as a tool sees it."""

import builtins
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stepwell_store.files import content as contents
from stepwell_store.files import paths, rules
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Entry
from stepwell_store.protocol.resources import Deletion, File, FileInfo
from stepwell_worker.workspace.checkout import checkout
from stepwell_worker.workspace.staging import Staging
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
    ) -> FileInfo:
        """Stage a new version of `path`; with `if_version`, only over that one (0: over none)."""
        path = paths.normalize(path)
        file = contents.prepare(path, content, mime_type, self._staging.max_write_bytes)
        with self._staging as staging:
            if if_version is not None:
                latest = staging.latest(path)
                present = latest.version if latest and is_file(latest) else 0
                if present != if_version:
                    raise rules.version_conflict(path, if_version, present)
            return info_of(staging.write(path, file))

    def read(self, path: str, version: int | None = None) -> File | None:
        """The file at `path`, now or at an earlier `version`. None if there is no such file."""
        path = paths.normalize(path)
        if version is not None and (type(version) is not int or version < 1):
            raise StepwellError(
                Code.ARTIFACT_INVALID_VERSION, "A version is a whole number from 1."
            )
        with self._staging as staging:
            entry = staging.latest(path, with_content=version is None)
            if entry and version is not None and version != entry.version:
                if version > entry.version:
                    raise rules.no_such_version(path, version, entry.version)
                entry = staging.numbered(path, version)
            if entry is None or not is_file(entry):
                return None
            return File(*_fields(entry), staging.content(entry))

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


def _fields(entry: Entry) -> tuple[str, int, str, int, str]:
    mime_type, content_hash = entry.mime_type or "", entry.content_hash or ""
    return entry.path, entry.version, mime_type, entry.size or 0, content_hash


def info_of(entry: Entry) -> FileInfo:
    return FileInfo(*_fields(entry))
