"""The operations on a workspace, which are the same under a thread and under a run."""

from dataclasses import replace

from stepwell_api.openapi.parts import (
    CURSOR,
    NUMBER,
    OFFSET,
    WITH_CONTENT,
    Operation,
    answer,
    empty,
    header,
    limit,
    query,
    request_header,
)
from stepwell_api.openapi.schemas import TEXT, enum

_TAG = "Workspaces"
_NAME = TEXT | {"minLength": 1}
_PATH = query("path", _NAME, "The file's path.", required=True)
_VERSION = query("version", NUMBER | {"minimum": 1}, "The latest by default.")
_GLOB = query("glob", TEXT, "Only paths that match, such as `**/*.{md,txt}`.")
_OF_PATH = ("artifact.invalid_path", "artifact.not_found")
_OF_FILE = (
    *_OF_PATH,
    *("artifact.path_required", "artifact.invalid_version", "artifact.version_not_found"),
)
_ATTACHMENT = {"Content-Disposition": header(TEXT, "`attachment`, with the file's name.")}
_DOWNLOAD = _ATTACHMENT | {"ETag": header(TEXT), "Accept-Ranges": header(enum("bytes"))}
_BYTES = {"content": {"*/*": {}}, "headers": _DOWNLOAD}
_CHANGES = answer("In path order. With `format=patch`, one patch for `git apply`.", "Changes")
_CHANGES["content"]["text/x-diff"] = {"schema": TEXT}

_BY_SUFFIX = {
    "": Operation(
        "get{}Workspace",
        _TAG,
        "Get every file and version",
        {200: answer("Files by path, and versions in the order written.", "Workspace")},
        [WITH_CONTENT],
    ),
    "/files": Operation(
        "list{}Files",
        _TAG,
        "List files",
        {200: answer("In code point order of their paths.", "FilePage")},
        [_GLOB, OFFSET, limit()],
        errors=["artifact.invalid_glob"],
    ),
    "/files/{path}": Operation(
        "get{}File",
        _TAG,
        "Read a file",
        {200: answer("The file, with its content.", "File")},
        [_VERSION],
        errors=_OF_FILE,
    ),
    "/versions": Operation(
        "list{}Versions",
        _TAG,
        "List versions",
        {200: answer("Oldest first.", "VersionPage")},
        [query("path", TEXT, "Only this file's versions."), CURSOR, limit()],
        errors=_OF_PATH,
    ),
    "/diffs": Operation(
        "diff{}File",
        _TAG,
        "Compare two versions of a text file",
        {200: answer("The difference.", "Diff")},
        [
            _PATH,
            query("fromVersion", NUMBER, "0 stands for an empty file.", required=True),
            query("toVersion", NUMBER, "It may be the earlier of the two.", required=True),
        ],
        errors=[*_OF_FILE, "artifact.diff_too_large", "artifact.diff_unsupported_media_type"],
    ),
    "/exports": Operation(
        "export{}File",
        _TAG,
        "Download a file",
        {
            200: empty("The exact bytes, under their stored media type.") | _BYTES,
            206: empty("The range that was asked for.")
            | _BYTES
            | {"headers": _DOWNLOAD | {"Content-Range": header(TEXT)}},
            304: empty("`If-None-Match` names this content.") | {"headers": _DOWNLOAD},
        },
        [
            _PATH,
            _VERSION,
            request_header("Range", TEXT, "One range of bytes. Any other gives the whole file."),
            request_header("If-Range", TEXT, "The `ETag` for which `Range` holds."),
            request_header("If-None-Match", TEXT, "The `ETag` of a copy that you have."),
        ],
        errors=[*_OF_FILE, "request.range_not_satisfiable"],
    ),
    "/changes": Operation(
        "list{}Changes",
        _TAG,
        "List what changed",
        {200: _CHANGES},
        [
            query(
                "since",
                TEXT,
                "Compare with the end of this run. By default a run is compared with its own "
                "start, and a thread with an empty workspace.",
            ),
            query("format", enum("json", "patch") | {"default": "json"}, "The body's form."),
        ],
        errors=["run.not_found"],
    ),
    "/search": Operation(
        "search{}Files",
        _TAG,
        "Search the text files",
        {200: answer("Matching lines, by path and line.", "MatchPage")},
        [
            query("pattern", _NAME | {"maxLength": 1024}, "RE2, tried on each line.", True),
            _GLOB,
            OFFSET,
            limit(),
        ],
        errors=["artifact.invalid_pattern", "artifact.invalid_glob"],
    ),
    "/archive": Operation(
        "archive{}Workspace",
        _TAG,
        "Download the files as a zip",
        {200: empty("The zip.") | {"content": {"application/zip": {}}, "headers": _ATTACHMENT}},
        [_GLOB],
        errors=["artifact.invalid_glob"],
    ),
}

_OWNERS = {
    "Thread": ("/v1/threads/{thread}", "The thread's workspace at present."),
    "Run": ("/v1/runs/{run}", "The workspace as the run found it, plus what it has written."),
}

OPERATIONS = {
    f"GET {prefix}/workspace{suffix}": replace(each, id=each.id.format(owner), description=view)
    for owner, (prefix, view) in _OWNERS.items()
    for suffix, each in _BY_SUFFIX.items()
}
