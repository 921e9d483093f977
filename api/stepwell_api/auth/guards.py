"""Who may call what. Every route needs a token unless it is declared open."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell_api.auth.tokens import LINK, Authority, Rights
from stepwell_api.http import responses
from stepwell_store.db.database import Connection
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.read import approvals, runs

_LOOPBACK = re.compile(r"(localhost\.?|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)


class Access(Enum):
    """Who may call a route. The full token always may, and the read token may if it is a `GET`."""

    OWNER = auto()
    """A thread's token may read it if the path names that thread, or a run or approval of it."""
    THREAD_FILTER = auto()
    """A thread's token may read it with that thread as `threadId`, or for one of its runs."""
    ANY_TOKEN = auto()
    """It shows nothing of any thread."""
    OPEN = auto()
    """It needs no token."""


class SiteGuard:
    """For an API with no token: keeps out the pages that a browser on this machine has open."""

    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        self._app = app
        self._origins = origins
        self._admitted: tuple[bytes, bytes | None] | None = None
        """The last host and origin that were, as nearly every request has the same."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (responses.error_response(refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> StepwellError | None:
        headers = dict(scope["headers"])
        if (sender := (headers.get(b"host", b""), headers.get(b"origin"))) == self._admitted:
            return None
        host = sender[0].decode("latin-1")
        origin = headers[b"origin"].decode("latin-1") if b"origin" in headers else None
        if not _LOOPBACK.fullmatch(host):
            return StepwellError(
                Code.REQUEST_FOREIGN_HOST,
                f"Without a token, the API answers only as localhost, not as {quoted(host)}. "
                "Set STEPWELL_TOKEN to serve other names.",
            )
        if origin not in (None, f"http://{host.lower()}") and origin not in self._origins:
            return StepwellError(
                Code.REQUEST_FOREIGN_ORIGIN,
                f"Pages from {quoted(origin or '')} may not call this API. Add that origin to "
                "api.cors_origins in stepwell.toml.",
            )
        self._admitted = sender
        return None


def admit(request: Request, access: Access, authority: Authority, read: Callable[..., Any]) -> None:
    """Raises unless the caller may make this request. `read` runs a function on the store."""
    if access is Access.OPEN:
        return
    parameter = None
    if b"access_token" in request.scope["query_string"]:
        parameter = request.query_params.get("access_token")
    header = None
    for name, value in request.scope["headers"]:  # Quicker than `headers.get`, which raises.
        if name == b"authorization":
            header = value.decode("latin-1")
            break
    if parameter and parameter.startswith(LINK):
        route = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        rights = authority.link_rights(
            parameter, route, request.scope["query_string"].decode("latin-1")
        )
    else:
        rights = authority.rights(header, parameter)
    request.scope["rights"] = rights
    if access is Access.ANY_TOKEN:
        return
    if not rights.may_write and request.method not in ("GET", "HEAD"):
        raise StepwellError(Code.AUTH_FORBIDDEN, "This token can only read. Use the full token.")
    if rights.thread_id is None:
        return
    path, query = request.path_params, request.query_params
    thread_id = query.get("threadId") if access is Access.THREAD_FILTER else path.get("thread")
    if "run" in path:
        read(check_run, request, path["run"])
    elif "approval" in path:
        if read(_thread_of_approval, path["approval"]) != rights.thread_id:
            raise _outside_scope(rights)
    elif access is Access.THREAD_FILTER and (named := _runs_named(query)):
        for run_id in named:
            read(check_run, request, run_id)
        if thread_id and thread_id != rights.thread_id:
            raise _outside_scope(rights)
    elif thread_id != rights.thread_id:
        raise _outside_scope(rights)


def rights_of(request: Request) -> Rights:
    rights: Rights = request.scope["rights"]
    return rights


def check_run(db: Connection, request: Request, run_id: str) -> None:
    """For a run that the path or a parameter names."""
    rights = rights_of(request)
    if rights.thread_id is not None and _thread_of_run(db, run_id) != rights.thread_id:
        raise _outside_scope(rights)


def _outside_scope(rights: Rights) -> StepwellError:
    return StepwellError(
        Code.AUTH_FORBIDDEN,
        f"This token reads only the thread {quoted(rights.thread_id or '')} and its runs. "
        "On a list, name that thread with `threadId`.",
    )


def _runs_named(query: Mapping[str, str]) -> list[str]:
    """A list that does not take one of these filters refuses it, so none is left wide by it."""
    parent = query.get("parentId")
    return [each for each in (query.get("runId"), parent != runs.NO_PARENT and parent) if each]


def _thread_of_approval(db: Connection, approval_id: str) -> str | None:
    with suppress(StepwellError):
        thread_id: str | None = approvals.find(db, approval_id).thread_id
        return thread_id
    return None


def _thread_of_run(db: Connection, run_id: str) -> str | None:
    try:
        return runs.thread_at_top(db, run_id)
    except StepwellError:
        return None  # Refused like another thread's run, so as not to reveal which exist.
