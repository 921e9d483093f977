"""The viewer's static files. They hold no data, so they need no token."""

import hashlib
from functools import cache
from importlib.resources import files

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two the browser refuses to parse any string as markup, even for our own code.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


async def page(request: Request) -> Response:
    return _serve(request, "index.html")


async def asset(request: Request) -> Response:
    return _serve(request, request.path_params["asset"])


def _serve(request: Request, name: str) -> Response:
    if name not in _assets():
        raise HTTPException(404)
    data, media_type, etag = _assets()[name]
    headers = _HEADERS | {"etag": etag}
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(data, headers=headers, media_type=media_type)


@cache
def _assets() -> dict[str, tuple[bytes, str, str]]:
    """Listed once, so that no name from a request ever reaches the file system."""
    found = {}
    for file in files("stepwell_api").joinpath("viewer").iterdir():
        if media_type := _TYPES.get(file.name.rpartition(".")[2]):
            data = file.read_bytes()
            found[file.name] = (data, media_type, f'"{hashlib.sha256(data).hexdigest()[:16]}"')
    return found
