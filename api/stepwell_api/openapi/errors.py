"""What each error code means, and the responses that a set of codes makes."""

from collections import defaultdict
from collections.abc import Iterable

from stepwell_api.http import responses
from stepwell_api.openapi.parts import header
from stepwell_api.openapi.schemas import COUNT, TEXT, enum, record
from stepwell_store.protocol.codec import JsonObject

CAUSES = {
    "artifact.diff_too_large": "A version to diff is over 1 MiB.",
    "artifact.diff_unsupported_media_type": "A version to diff is not text.",
    "artifact.invalid_content": "A file's content is neither text nor bytes.",
    "artifact.invalid_glob": "`glob` has unbalanced braces, or is too complex.",
    "artifact.invalid_mime_type": "A media type is malformed.",
    "artifact.invalid_path": "A path is empty, absolute, too long or leaves the workspace.",
    "artifact.invalid_pattern": "`pattern` is missing, malformed or too complex.",
    "artifact.invalid_version": "A version is missing, or is not a whole number in range.",
    "artifact.not_found": "This view of the workspace has no such file.",
    "artifact.path_conflict": "A step uses one path as both a file and a folder.",
    "artifact.path_required": "`path` is missing.",
    "artifact.too_large": "A file is over the project's `max_write_bytes`.",
    "artifact.version_not_found": "The file has not reached that version in this view.",
    "auth.forbidden": "The token does not allow this request.",
    "auth.required": "The token is missing, wrong or expired.",
    "events.cursor_ahead": "This store never gave out the cursor, or a restore undid it.",
    "model.not_configured": "A `message` was sent to a project that has no model.",
    "request.foreign_host": "A server without a token was not addressed as localhost.",
    "request.foreign_origin": "A server without a token was called by another origin's page.",
    "request.idempotency_conflict": "The key belongs to a different request.",
    "request.invalid": "The body, a parameter or a header is malformed.",
    "request.range_not_satisfiable": "The range starts past the end of the file.",
    "request.too_large": "The body is too long or too deep, or a part of it has too many entries.",
    "request.unsupported_media_type": "A server without a token takes only `application/json`.",
    "route.method_not_allowed": "The path does not take this method. `Allow` lists those it does.",
    "route.not_found": "There is no such route.",
    "run.in_thread": "A thread's run cannot be deleted alone.",
    "run.not_found": "There is no such run, or none in this workspace's history.",
    "run.not_resumable": "The run has not failed, or a later run of its thread has started.",
    "run.unfinished": "A run that would be forked or deleted has not ended.",
    "step.too_large": "A step has over 1,000 files.",
    "store.cannot_open": "The database's file cannot be opened.",
    "store.foreign": "The database's file belongs to another program.",
    "store.too_new": "A newer Stepwell has migrated the database.",
    "store.unavailable": "The database, the broker or the writer is away. Try again.",
    "thread.exists": "The ID has been used.",
    "thread.not_found": "There is no such thread.",
}

OF_SITE = ("request.foreign_host", "request.foreign_origin")
OF_TOKEN = ("auth.required", "auth.forbidden")
OF_STORE = tuple(code for code in CAUSES if code.startswith("store."))
OF_BODY = ("request.invalid", "request.too_large", "request.unsupported_media_type")

HEADERS = {
    401: {"WWW-Authenticate": header(enum("Bearer"))},
    405: {"Allow": header(TEXT)},
    416: {"Content-Range": header(TEXT, "`bytes */SIZE`")},
    503: {"Retry-After": header(COUNT, "Seconds to wait before trying again.")},
}


def by_status(codes: Iterable[str]) -> dict[int, JsonObject]:
    grouped: defaultdict[int, list[str]] = defaultdict(list)
    for code in sorted(set(codes)):
        grouped[responses.status_of(code)].append(code)
    return {status: _response(status, group) for status, group in grouped.items()}


def _response(status: int, codes: list[str]) -> JsonObject:
    schema = record(error=record(code=enum(*codes), message=TEXT))
    return {
        "description": "\n".join(f"- `{code}`: {CAUSES[code]}" for code in codes),
        "content": {responses.JSON: {"schema": schema}},
    } | ({"headers": HEADERS[status]} if status in HEADERS else {})
