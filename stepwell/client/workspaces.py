"""The files of a run or of a thread."""

import builtins
import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

from stepwell.client import exchanges, submissions
from stepwell.client.drivers import Driver, RequestGroup, call
from stepwell.client.operations import Operation
from stepwell.client.server import route, segment
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.resources import (
    Change,
    Deletion,
    Edit,
    File,
    FileEntry,
    FileInfo,
    Match,
    Version,
)

_PAGE = 1000
_ZIP = "application/zip"


class Workspace(RequestGroup[Driver]):
    """The files as of a run, or of a thread. It holds none itself: each call asks the server."""

    def __init__(self, driver: Driver, owner: str) -> None:
        super().__init__(driver)
        self._path = f"{owner}/workspace"

    @call
    def list(self, glob: str | None = None) -> Operation[builtins.list[FileEntry]]:
        """The files that match `glob`, or all, sorted by path."""
        # By path, because a file that is added meanwhile pushes another onto the next page too.
        found: dict[str, FileEntry] = {}
        offset = 0
        while offset is not None:
            page = yield from self._get("/files", glob=glob, offset=offset, limit=_PAGE)
            found |= {file["path"]: FileEntry.from_json(file) for file in page["files"]}
            offset = page.get("nextOffset")
        return [found[path] for path in sorted(found)]

    @call
    def read(self, path: str, version: int | None = None) -> Operation[File]:
        """A file, at its latest version or at `version`. Raises `artifact.not_found`."""
        return File.from_json((yield from self._get(f"/files/{segment(path)}", version=version)))

    @call
    def versions(self, path: str | None = None) -> Operation[builtins.list[Version]]:
        """Every version of one file, or of all, in the order written."""
        url, query = f"{self._path}/versions", {"path": path, "limit": _PAGE}
        return exchanges.all_pages(self._server, url, query, "versions", Version.from_json)

    @call
    def diff(self, path: str, from_version: int, to_version: int) -> Operation[str]:
        """A unified diff between two versions of a text file. Version 0 is the empty file."""
        versions = {"fromVersion": from_version, "toVersion": to_version}
        return str((yield from self._get("/diffs", path=path, **versions))["diff"])

    @call
    def changes(self, since: str | None = None) -> Operation[builtins.list[Change]]:
        """What differs from the end of the run `since`; by default, what this run changed."""
        sent = yield from self._get("/changes", since=since)
        return [Change.from_json(change) for change in sent["changes"]]

    @call
    def patch(self, since: str | None = None) -> Operation[str]:
        """The same changes as one patch for `git apply`."""
        query, file = {"since": since, "format": "patch"}, io.BytesIO()
        url = f"{self._path}/changes"
        yield from exchanges.download(self._server, url, query, "text/x-diff", file)
        return file.getvalue().decode()

    @call
    def search(
        self, pattern: str, glob: str | None = None, *, limit: int | None = None
    ) -> Operation[builtins.list[Match]]:
        """The lines that match an RE2 pattern, by path and line: all, or the first `limit`."""
        found: builtins.list[Match] = []
        cursor = None
        while limit is None or len(found) < limit:
            most = _PAGE if limit is None else min(limit - len(found), _PAGE)
            page = yield from self._get(
                "/search", pattern=pattern, glob=glob, cursor=cursor, limit=most
            )
            found += map(Match.from_json, page["matches"])
            if "nextOffset" not in page:
                break
            cursor = page["nextCursor"]
        return found

    @call
    def archive(
        self, glob: str | None = None, *, to: str | os.PathLike[str] | IO[bytes] | None = None
    ) -> Operation[bytes]:
        """The files as a zip. With `to`, a path or a binary file, it goes there and gives b""."""
        url, query, memory = f"{self._path}/archive", {"glob": glob}, io.BytesIO()
        if isinstance(to, str | os.PathLike):
            yield from exchanges.download_to_path(self._server, url, query, _ZIP, Path(to))
        else:
            file = memory if to is None else to
            yield from exchanges.download(self._server, url, query, _ZIP, file)
        return memory.getvalue()

    def _get(self, suffix: str, **query: object) -> Operation[Json]:
        return exchanges.get(self._server, self._path + suffix, query)


class ThreadWorkspace(Workspace[Driver]):
    """Each change is a run of one step. It waits its turn in the thread, and is waited for."""

    def __init__(self, driver: Driver, thread_id: str) -> None:
        super().__init__(driver, route("thread", thread_id))
        self._thread_id = thread_id

    @call
    def write(
        self,
        path: str,
        content: str | bytes | bytearray | memoryview,
        mime_type: str | None = None,
        *,
        if_version: int | None = None,
    ) -> Operation[FileInfo]:
        """Write the next version of a file; with `if_version`, only over that one (0: none)."""
        file = {"path": path, "content": content, "mimeType": mime_type, "ifVersion": if_version}
        result = yield from self._step({"type": "artifact.write", "files": [file]})
        return FileInfo.from_json(result["files"][0])

    @call
    def edit(self, path: str, old: str, new: str, *, replace_all: bool = False) -> Operation[Edit]:
        """Replace `old` with `new` in a text file, as the `edit_file` tool does."""
        arguments = {"path": path, "old": old, "new": new, "replaceAll": replace_all}
        result = yield from self._step(submissions.tool_call("edit_file", arguments))
        return Edit.from_json(result)

    @call
    def delete(self, path: str) -> Operation[Deletion]:
        """Delete a file. Its earlier versions stay."""
        (file,) = (yield from self._step({"type": "artifact.delete", "paths": [path]}))["files"]
        return Deletion.from_json(file)

    @call
    def restore(
        self,
        run_id: str | None = None,
        *,
        before_run_id: str | None = None,
        paths: str | Iterable[str] | None = None,
    ) -> Operation[builtins.list[FileInfo | Deletion]]:
        """Bring files back as a run left them, or found them. Gives the versions that it wrote."""
        step: JsonObject = {"runId": run_id, "beforeRunId": before_run_id}
        if paths is not None:
            step["paths"] = [paths] if isinstance(paths, str) else [*paths]
        result = yield from self._step({"type": "artifact.restore"} | step)
        return [(Deletion if f.get("deleted") else FileInfo).from_json(f) for f in result["files"]]

    def tools(self, *, read_only: bool = False) -> builtins.list[Callable[..., Any]]:
        """The file tools as functions for an agent framework; `async` ones from an AsyncClient.

        A mistake that a model can correct is returned, as `{"error": {"code", "message"}}`.
        """
        from stepwell.client.file_tools import file_tools

        return file_tools(self._driver, self._thread_id, read_only)

    def _step(self, step: JsonObject) -> Operation[Json]:
        return (yield from submissions.one_step(self._server, self._thread_id, step)).result()
