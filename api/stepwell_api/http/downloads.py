"""Serving stored bytes, so that nothing in them or in their name can act on a browser."""

import re
from collections.abc import AsyncIterator, Callable
from functools import lru_cache
from typing import TypeAlias
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.http import responses
from stepwell_api.http.buffers import Buffer
from stepwell_store.protocol.errors import Code, StepwellError

Content: TypeAlias = bytes | Callable[[range], AsyncIterator[bytes | Buffer]]
"""A file's bytes, or a function that reads a range of them."""

_RANGE = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)
_NOT_PLAIN = re.compile(r'[^ -~]|["\\%;]')


def attachment_headers(name: str, mime_type: str) -> dict[str, str]:
    plain, exact = _NOT_PLAIN.sub("_", name), quote(name, safe="")
    return {
        "content-type": mime_type,
        "content-disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}",
        "x-content-type-options": "nosniff",
        "content-security-policy": "sandbox; default-src 'none'",
    }


@lru_cache(maxsize=1024)
def _raw_headers(path: str, mime_type: str, etag: str) -> tuple[tuple[bytes, bytes], ...]:
    headers = attachment_headers(path.rpartition("/")[2], mime_type)
    headers |= {"etag": etag, "accept-ranges": "bytes", "cache-control": "private, no-cache"}
    return tuple((key.encode(), value.encode()) for key, value in headers.items())


def download(
    request: Request, path: str, mime_type: str, content_hash: bytes, size: int, content: Content
) -> Response:
    etag, asked = f'"{content_hash.hex()}"', dict(request.scope["headers"])
    known = asked.get(b"if-none-match")
    if known and (etag.encode() in known or known == b"*"):
        response = Response(status_code=304)
    elif b"range" not in asked or (wanted := _range(request, etag, size)) is None:
        response = _body(request, content, range(size), 200)
    elif wanted:
        response = _body(request, content, wanted, 206)
        response.headers["content-range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{size}"
    else:
        message = f"The file has {size:,} bytes. Ask for a range inside it."
        error = StepwellError(Code.REQUEST_RANGE_NOT_SATISFIABLE, message)
        return responses.error_response(error, {"content-range": f"bytes */{size}"})
    response.raw_headers += _raw_headers(path, mime_type, etag)
    return response


def _body(request: Request, content: Content, wanted: range, status: int) -> Response:
    if isinstance(content, bytes):
        return Response(content[wanted.start : wanted.stop], status)
    headers = {"content-length": str(len(wanted))}
    if request.method == "HEAD":
        return Response(None, status, headers)
    return responses.Streamed(content(wanted), status, headers)


def _range(request: Request, etag: str, size: int) -> range | None:
    """None means the whole file, which HTTP allows for any `Range` but a single valid one."""
    asked = _RANGE.fullmatch(request.headers.get("range", ""))
    if not asked or request.headers.get("if-range", etag) != etag:
        return None
    first, last = asked.groups()
    if not first:
        return range(max(size - int(last), 0), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)
