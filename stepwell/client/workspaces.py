"""The files of a run or of a thread."""

import builtins
import io
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Any

from stepwell.client import downloads, exchanges, submissions, uploads
from stepwell.client.drivers import Driver, RequestGroup, call
from stepwell.client.operations import Offload, Operation
from stepwell.client.server import route, segment
from stepwell.client.sources import Local, Progress
from stepwell_store.files import media_types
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
        sent = yield from self._describe(path, version)
        if sent.get("contentOmitted"):
            file = io.BytesIO()
            yield from self._export(FileInfo.from_json(sent), None, file)
            sent["content"] = yield Offload(partial(_as_kind, file.getvalue(), sent["mimeType"]))
        return File.from_json(sent)

    @call
    def download(
        self, path: str, to: Local, version: int | None = None, *, progress: Progress | None = None
    ) -> Operation[FileInfo]:
        """Stream a file of any size to a path or a binary file, and check its hash."""
        sent = yield from self._describe(path, version)
        info = FileInfo.from_json(sent)
        fill = partial(self._export, info, progress)
        if not sent.get("contentOmitted"):
            fill = partial(downloads.inline, info, File.from_json(sent).data, progress)
        yield from downloads.save(to, fill, info.executable)
        return info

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
    def patch(self, since: str | None = None, *, to: Local | None = None) -> Operation[str]:
        """The same changes as one patch for `git apply`. With `to`, it goes there and gives ""."""
        url, query = f"{self._path}/changes", {"since": since, "format": "patch"}
        return (yield from downloads.document(self._server, url, query, "text/x-diff", to)).decode()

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
    def archive(self, glob: str | None = None, *, to: Local | None = None) -> Operation[bytes]:
        """The files as a zip. With `to`, a path or a binary file, it goes there and gives b""."""
        return downloads.document(self._server, f"{self._path}/archive", {"glob": glob}, _ZIP, to)

    def _describe(self, path: str, version: int | None) -> Operation[Json]:
        return self._get(f"/files/{segment(path)}", version=version)

    def _export(
        self, info: downloads.Stored, progress: Progress | None, to: IO[bytes]
    ) -> Operation[None]:
        return downloads.export(self._server, self._path, info, progress, to)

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
        executable: bool | None = None,
    ) -> Operation[FileInfo]:
        """Write the next version of a file; with `if_version`, only over that one (0: none)."""
        file = {"path": path, "content": content, "mimeType": mime_type, "ifVersion": if_version}
        if executable is not None:
            file["executable"] = executable
        result = yield from self._step({"type": "artifact.write", "files": [file]})
        return FileInfo.from_json(result["files"][0])

    @call
    def upload(
        self,
        path: str,
        source: Local,
        mime_type: str | None = None,
        *,
        if_version: int | None = None,
        executable: bool | None = None,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Operation[FileInfo]:
        """Like `write`, but stream a path or a binary file of any size."""
        run = yield from uploads.put(
            *(self._server, self._thread_id, path, source, mime_type),
            if_version=if_version,
            executable=executable,
            idempotency_key=idempotency_key,
            progress=progress,
        )
        result = (yield from submissions.finish(self._server, run)).result()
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


def _as_kind(data: bytes, mime_type: str) -> str | bytes:
    """The store's rule for a streamed file: text is UTF-8 under a textual type."""
    try:
        return data.decode() if media_types.is_textual(mime_type) else data
    except UnicodeDecodeError:
        return data
