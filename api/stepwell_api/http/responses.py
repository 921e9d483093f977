"""JSON responses, and those for errors."""

from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import MEANINGS, Code, StepwellError, quoted
from stepwell_store.protocol.messages import Failure

JSON = "application/json"
NO_STORE = {"Cache-Control": "no-store"}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def status_of(code: str) -> int:
    return (MEANINGS[code].status if code in MEANINGS else None) or 400


def json(value: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(codec.dumps(value), status, headers, JSON)


def streamed_json(chunks: AsyncIterator[bytes], status: int = 200) -> Response:
    return StreamingResponse(chunks, status, media_type=JSON)


def error_response(error: StepwellError, headers: dict[str, str] | None = None) -> Response:
    status = status_of(error.code)
    return json({"error": Failure.of(error).to_json()}, status, headers or HEADERS.get(status))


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
    refusal = StepwellError(Code.ROUTE_METHOD_NOT_ALLOWED, f"{path} takes {allowed}.")
    return error_response(refusal, {"Allow": allowed})
