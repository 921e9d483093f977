"""The files of a run or of a thread."""

import builtins
from collections.abc import Callable
from typing import Any

from stepwell.client import exchanges, submissions
from stepwell.client.plans import Driver, Plan, Resource, call
from stepwell.client.server import route, segment
from stepwell.client.values import Edit, FileEntry, Version
from stepwell_store import codec
from stepwell_store.codec import Json, JsonObject
from stepwell_store.files import File, FileInfo

_PAGE = 1000


class Workspace(Resource[Driver]):
    """Holds no files itself: each call asks the server."""

    def __init__(self, driver: Driver, owner: str) -> None:
        super().__init__(driver)
        self._path = f"{owner}/workspace"

    @call
    def list(self, glob: str | None = None) -> Plan[builtins.list[FileEntry]]:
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
    def read(self, path: str, version: int | None = None) -> Plan[File]:
        """A file, at its latest version or at `version`. Raises `artifact.not_found`."""
        sent = yield from self._get(f"/files/{segment(path)}", version=version)
        return File(*_facts(sent), codec.decode_content(sent["content"]))

    @call
    def versions(self, path: str | None = None) -> Plan[builtins.list[Version]]:
        """Every version of one file, or of all, in the order written."""
        url, query = f"{self._path}/versions", {"path": path, "limit": _PAGE}
        return exchanges.whole(self._server, url, query, "versions", Version.from_json)

    @call
    def diff(self, path: str, from_version: int, to_version: int) -> Plan[str]:
        """A unified diff between two versions of a text file. Version 0 is the empty file."""
        versions = {"fromVersion": from_version, "toVersion": to_version}
        return str((yield from self._get("/diffs", path=path, **versions))["diff"])

    def _get(self, suffix: str, **query: object) -> Plan[Json]:
        return exchanges.get(self._server, self._path + suffix, query)


class ThreadWorkspace(Workspace[Driver]):
    """Each change is a run of one step. It waits its turn in the thread, and is waited for."""

    def __init__(self, driver: Driver, thread_id: str) -> None:
        super().__init__(driver, route("thread", thread_id))
        self._thread_id = thread_id

    @call
    def write(
        self, path: str, content: str | bytes | bytearray | memoryview, mime_type: str | None = None
    ) -> Plan[FileInfo]:
        """Write the next version of a file."""
        file = {"path": path, "content": content, "mimeType": mime_type}
        result = yield from self._step({"type": "artifact.write", "files": [file]})
        return FileInfo(*_facts(result["files"][0]))

    @call
    def edit(self, path: str, old: str, new: str, *, replace_all: bool = False) -> Plan[Edit]:
        """Replace `old` with `new` in a text file, as the `edit_file` tool does."""
        arguments = {"path": path, "old": old, "new": new, "replaceAll": replace_all}
        result = yield from self._step(submissions.tool_call("edit_file", arguments))
        return Edit.from_json(result)

    def tools(self, *, read_only: bool = False) -> builtins.list[Callable[..., Any]]:
        """The file tools as functions for an agent framework; `async` ones from an AsyncClient.

        A mistake that a model can correct is returned, as `{"error": {"code", "message"}}`.
        """
        from stepwell.client.file_tools import file_tools

        return file_tools(self._driver, self._thread_id, read_only)

    def _step(self, step: JsonObject) -> Plan[Json]:
        return (yield from submissions.one_step(self._server, self._thread_id, step)).result()


def _facts(file: JsonObject) -> tuple[str, int, str, int, str]:
    return file["path"], file["version"], file["mimeType"], file["sizeBytes"], file["contentHash"]
