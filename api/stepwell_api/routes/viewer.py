"""The viewer's static files. They hold no data, so they need no token."""

import hashlib
from functools import cache
from importlib.resources import files
from typing import Annotated

from starlette.exceptions import HTTPException
from starlette.responses import Response

from stepwell_api.auth.guards import Access
from stepwell_api.routing.answers import TEXT, answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import IF_NONE_MATCH

_Cached = Annotated[str | None, IF_NONE_MATCH]
_UNCHANGED = answer("Your copy is current.")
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


@Endpoint(
    "GET /", {200: answer("The page.", TEXT, "text/html"), 304: _UNCHANGED}, access=Access.OPEN
)
async def get_viewer(cached: _Cached) -> Response:
    """Get the viewer's page."""
    return _serve("index.html", cached)


@Endpoint(
    "GET /viewer/{asset}",
    {200: answer("The file.", content={"text/*": {}, "image/*": {}}), 304: _UNCHANGED},
    access=Access.OPEN,
)
async def get_viewer_asset(asset: str, cached: _Cached) -> Response:
    """Get a script, style sheet or image of the viewer."""
    return _serve(asset, cached)


def _serve(asset: str, cached: str | None) -> Response:
    if asset not in _assets():
        raise HTTPException(404)
    data, media_type, etag = _assets()[asset]
    headers = _HEADERS | {"etag": etag}
    if cached and etag in cached:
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
