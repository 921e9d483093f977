"""JSON responses, and the one place where an error's code becomes a status."""

from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Failure

JSON = "application/json"

_STATUS = {
    "artifact.diff_unsupported_media_type": 415,
    "auth.forbidden": 403,
    "auth.required": 401,
    "request.foreign_host": 421,
    "request.foreign_origin": 403,
    "request.unsupported_media_type": 415,
    "events.cursor_ahead": 409,
    "request.idempotency_conflict": 409,
    "request.range_not_satisfiable": 416,
    "route.method_not_allowed": 405,
    "run.in_thread": 409,
    "run.unfinished": 409,
    "run.not_resumable": 409,
    "thread.exists": 409,
}


def status_of(code: str) -> int:
    if code.startswith("store."):
        return 503
    if code.endswith("not_found"):
        return 404
    return 413 if code.endswith("too_large") else _STATUS.get(code, 400)


def json(value: Json, status: int = 200) -> Response:
    return Response(codec.dumps(value), status, media_type=JSON)


def streamed_json(chunks: AsyncIterator[bytes], status: int = 200) -> Response:
    return StreamingResponse(chunks, status, media_type=JSON)


def error_response(error: StepwellError) -> Response:
    response = json({"error": Failure.of(error).to_json()}, status_of(error.code))
    if response.status_code == 503:
        response.headers["Retry-After"] = "1"
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, StepwellError):
        return error_response(error)
    if isinstance(error, ClientDisconnect):
        return error_response(StepwellError(Code.REQUEST_INVALID, "The body was cut short."))
    assert isinstance(error, HTTPException)
    path = quoted(request.scope["path"])
    if error.status_code != 405:
        message = f"There is no route {path}. Routes start with /v1/ and end with no slash."
        return error_response(StepwellError(Code.ROUTE_NOT_FOUND, message))
    allowed = (error.headers or {})["Allow"]
    response = error_response(
        StepwellError(Code.ROUTE_METHOD_NOT_ALLOWED, f"{path} takes {allowed}.")
    )
    response.headers["Allow"] = allowed
    return response
