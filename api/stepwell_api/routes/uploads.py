"""Taking a file as a request's raw body."""

from typing import Annotated
from urllib.parse import unquote

from starlette.requests import Request

from stepwell_api.backend import uploading
from stepwell_api.backend.services import Backend, backend_of
from stepwell_api.routes import runs, submissions, views
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import NUMBER, Parameter, Traceparent
from stepwell_store.files import media_types, paths, streams
from stepwell_store.protocol import clock
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Submission

_OF_BODY = Code.ARTIFACT_TOO_LARGE, Code.STORE_FULL, Code.UPLOAD_NOT_FOUND, *views.OF_OBJECTS
_NO_TYPE = "", "application/octet-stream", "application/x-www-form-urlencoded"
"""What HTTP clients send when they were told no type."""

_IF_VERSION = Parameter(
    "ifVersion", "The run fails unless this is the latest version; 0 for none.", NUMBER
)
_EXECUTABLE = Parameter("executable", "By default the path keeps what it had.", {"type": "boolean"})


@Endpoint(
    "POST /v1/uploads",
    {201: answer("The upload, which is on disk.", "Upload")},
    errors=_OF_BODY,
    has_raw_body=True,
)
async def create_upload(request: Request) -> Json:
    """Upload a file's bytes.

    For a day, an entry of any `files` list may give its `uploadId` in place of `content`.
    """
    got = await _receive(request, is_kept=True)
    return {"uploadId": got.upload_id, "sizeBytes": got.size, "contentHash": got.content_hash}


@Endpoint(
    "PUT /v1/threads/{thread}/workspace/files/{path:path}",
    {202: answer("The run that writes the file. Its bytes are on disk.", "Run")},
    errors=[
        *(*_OF_BODY, Code.ARTIFACT_INVALID_PATH, Code.ARTIFACT_INVALID_MIME_TYPE),
        *(Code.REQUEST_IDEMPOTENCY_CONFLICT, Code.TENANT_DELETING),
    ],
    has_raw_body=True,
)
async def put_file(
    request: Request,
    backend: Backend,
    workspace: views.Located,
    path: str,
    if_version: Annotated[int | None, _IF_VERSION],
    executable: Annotated[bool | None, _EXECUTABLE],
    key: runs.IdempotencyKey,
    traceparent: Traceparent,
) -> Json:
    """Write a file, as a run of one step.

    `Content-Type` gives its media type. Without one, or with a generic one, the extension does.
    """
    _check_conditions(request)
    file = {"path": _exact_path(request, path), "mimeType": _media_type(request)}
    given = file | {"ifVersion": if_version, "executable": executable}

    def run_with(content: JsonObject) -> JsonObject:
        entry = {name: value for name, value in given.items() if value is not None} | content
        step = {"type": "artifact.write", "files": [entry]}
        return {"threadId": workspace.thread_id, "script": [step]}

    got = await _receive(request, is_kept=False)
    try:
        fingerprint = key and submissions.fingerprint(run_with({"hash": got.content_hash}))
        run = run_with({"uploadId": got.upload_id})
        wanted = Submission(clock.new_id("run"), run, key, fingerprint, traceparent=traceparent)
        return await runs.submit(backend, wanted)
    finally:
        await uploading.release(backend, got.upload_id)


def _check_conditions(request: Request) -> None:
    """One that was passed over would let the write replace what it was meant to spare."""
    for name in request.query_params:
        if name not in (_IF_VERSION.name, _EXECUTABLE.name):
            message = f"This route takes `ifVersion` and `executable`, not {quoted(name, 60)}."
            raise StepwellError(Code.REQUEST_INVALID, message)
    for name in "If-Match", "If-None-Match":
        if name in request.headers:
            message = f"Give `?ifVersion=` in place of {name}, with 0 for a file that must be new."
            raise StepwellError(Code.REQUEST_INVALID, message)


def _exact_path(request: Request, path: str) -> str:
    """The server replaces bytes that are not UTF-8, which could give two files one name."""
    try:
        unquote(request.scope["raw_path"], errors="strict")
    except UnicodeDecodeError:
        message = f"The path {quoted(path)} is not UTF-8. Percent-encode its UTF-8 bytes."
        raise StepwellError(Code.ARTIFACT_INVALID_PATH, message) from None
    return paths.normalize(path)


def _media_type(request: Request) -> str | None:
    declared = request.headers.get("content-type", "")
    is_generic = declared.partition(";")[0].strip().lower() in _NO_TYPE
    return None if is_generic else media_types.checked(declared)


async def _receive(request: Request, *, is_kept: bool) -> uploading.Received:
    """What can be refused from the headers is refused before a byte is read."""
    backend, headers = backend_of(request), request.headers
    most, declared = backend.policy.max_file_bytes, headers.get("content-length", "")
    if declared.isdecimal() and int(declared[:20]) > most:
        raise streams.too_large("The body", most)
    if headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise _not_raw("a form")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise _not_raw("with a Content-Encoding")
    if "content-range" in headers:
        raise _not_raw("a range")
    return await uploading.receive(backend, request.stream(), is_kept)


def _not_raw(what: str) -> StepwellError:
    message = f"Send the whole file as the body, as `curl -T FILE` does, and not {what}."
    return StepwellError(Code.REQUEST_INVALID, message)
