"""Where a Stepwell is, and how a request to it is addressed."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx

from stepwell.client.operations import Send
from stepwell.client.sources import Source
from stepwell_store.protocol.errors import Code, StepwellError, quoted

EVENT_STREAM = "text/event-stream"
ANY_TYPE = "*/*"


@dataclass(frozen=True)
class Server:
    """Where a client sends its requests, with which token, and how patiently."""

    url: str
    token: str | None = field(repr=False)
    timeout: float
    retries: int
    socket_path: str | None = None
    guard: Callable[[], None] | None = None
    """For a project's own server: raises `httpx.ConnectError` if no request should be sent."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", _checked_url(self.url))
        object.__setattr__(self, "token", (self.token or "").strip() or None)
        if self.token and not re.fullmatch(r"[ -~]+", self.token):
            raise _invalid("The token (STEPWELL_TOKEN) may hold only printable ASCII characters")
        if not self.timeout > 0 or self.retries < 0:
            raise _invalid("Give a timeout above 0, and 0 or more retries")

    @property
    def label(self) -> str:
        return f"unix:{self.socket_path}" if self.socket_path else self.url

    def request(
        self, send: Send, blocks: Iterator[bytes] | AsyncIterator[bytes] | None = None
    ) -> httpx.Request:
        """`blocks` are those of a body that is a `Source`."""
        if self.guard:
            self.guard()
        headers = {"Accept": EVENT_STREAM if send.stream == EVENT_STREAM else ANY_TYPE}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        if isinstance(send.body, Source):
            headers["Content-Type"] = "application/octet-stream"
            if send.body.size is not None:
                headers["Content-Length"] = str(send.body.size)
        elif send.body is not None:
            headers["Content-Type"] = "application/json"
        # A quiet stream has a heartbeat every 10 s, which `extra_seconds` allows for.
        timeout = httpx.Timeout(self.timeout, read=self.timeout + send.extra_seconds)
        try:
            return httpx.Request(
                send.method,
                self.url + send.path,
                params=send.query,
                headers=headers | send.headers,
                content=blocks if isinstance(send.body, Source) else send.body,
                extensions={"timeout": timeout.as_dict()},
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise StepwellError(Code.REQUEST_INVALID, f"This cannot be sent: {error}.") from None


def carries(response: httpx.Response, media_type: str) -> bool:
    if media_type == ANY_TYPE:
        return response.status_code in (200, 206)
    return response.status_code == 200 and media_type in response.headers.get("content-type", "")


def segment(text: str) -> str:
    """`text` as one segment of a URL's path. Dots are escaped, or `..` would be resolved."""
    return quote(text, safe="", errors="surrogatepass").replace(".", "%2E")


def route(kind: str, name: str) -> str:
    """The path of a run or a thread. With a slash in it, an ID would reach another route."""
    if not isinstance(name, str):
        message = f"Give the {kind}'s ID, such as {kind}.id, not a {type(name).__name__}."
        raise StepwellError(Code.REQUEST_INVALID, message)
    if not name or "/" in name:
        raise StepwellError(Code(f"{kind}.not_found"), f"There is no {kind} {quoted(name)}.")
    return f"/v1/{kind}s/{segment(name)}"


def _checked_url(url: str) -> str:
    """A refusal never quotes it: it may hold a secret."""
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise _invalid("The server's URL must look like http://127.0.0.1:8787")
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise _invalid("The server's URL takes no password, query or fragment. Use token=")
    return str(parsed).rstrip("/")


def _invalid(problem: str) -> StepwellError:
    return StepwellError(Code.CONFIG_INVALID, f"{problem}.")
