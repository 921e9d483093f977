"""The route table, and the application that serves it."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from stepwell_api.auth import guards
from stepwell_api.backend.services import Backend
from stepwell_api.http import parameters, responses
from stepwell_api.routes import (
    access,
    archives,
    changes,
    description,
    events,
    file_tools,
    health,
    metrics,
    removal,
    runs,
    search,
    threads,
    viewer,
    workspaces,
)
from stepwell_store.protocol.errors import StepwellError


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[[Request], Awaitable[Response]]
    is_open: bool = False
    by_thread_filter: bool = False
    """A thread's token may call it, with that thread as `threadId`."""
    for_any_token: bool = False
    """It shows nothing of any thread, so a thread's token may call it too."""
    filters: tuple[str, ...] | None = None
    """For a list, those of `parameters.FILTERS` that it applies. It refuses the others."""


_WORKSPACE = {
    "/exports": (workspaces.export, None),
    "": (workspaces.whole, ()),
    "/files": (workspaces.list_files, ("glob", "offset")),
    "/files/{path:path}": (workspaces.get_file, None),
    "/versions": (workspaces.list_versions, ("path", "cursor")),
    "/diffs": (workspaces.diff, None),
    "/changes": (changes.list_changes, ("since",)),
    "/search": (search.find, ("pattern", "glob", "offset")),
    "/archive": (archives.download, ("glob",)),
}
_OF_RUNS = ("status", "threadId", "createdAfter", "metadata.<key>", "cursor")
_OF_FEED = ("types", "threadId", "after")

ENDPOINTS = [
    *(
        Endpoint("GET", f"{owner}/workspace{suffix}", handler, filters=filters)
        for suffix, (handler, filters) in _WORKSPACE.items()
        for owner in ("/v1/threads/{thread}", "/v1/runs/{run}")
    ),
    Endpoint("POST", "/v1/runs", runs.create),
    Endpoint("GET", "/v1/runs", runs.page, by_thread_filter=True, filters=_OF_RUNS),
    Endpoint("POST", "/v1/runs/batch", runs.create_batch),
    Endpoint("GET", "/v1/runs/{run}", runs.get),
    Endpoint("GET", "/v1/runs/{run}/request", runs.submitted),
    Endpoint("GET", "/v1/runs/{run}/events", events.of_run, filters=("after",)),
    Endpoint("POST", "/v1/runs/{run}/cancel", runs.cancel),
    Endpoint("POST", "/v1/runs/{run}/resume", runs.resume),
    Endpoint("POST", "/v1/threads", threads.create),
    Endpoint("GET", "/v1/threads", threads.page, filters=("metadata.<key>", "cursor")),
    Endpoint("GET", "/v1/threads/{thread}", threads.get),
    Endpoint("POST", "/v1/threads/{thread}/tokens", threads.issue_token),
    Endpoint("GET", "/v1/threads/{thread}/messages", threads.messages, filters=()),
    Endpoint("GET", "/v1/runs/{run}/events/stream", events.run_stream, filters=("after",)),
    Endpoint("GET", "/v1/events", events.feed, by_thread_filter=True, filters=_OF_FEED),
    Endpoint(
        "GET", "/v1/events/stream", events.store_stream, by_thread_filter=True, filters=_OF_FEED
    ),
    Endpoint("GET", "/v1/access", access.describe, for_any_token=True),
    Endpoint("GET", "/metrics", metrics.metrics),
    Endpoint("GET", "/openapi.json", description.openapi),
    Endpoint("DELETE", "/v1/runs/{run}", removal.delete_run),
    Endpoint("DELETE", "/v1/threads/{thread}", removal.delete_thread),
    Endpoint("GET", "/v1/file-tools", file_tools.describe),
    Endpoint("POST", "/v1/prune", removal.prune),
    Endpoint("GET", "/health", health.health, is_open=True),
    Endpoint("GET", "/", viewer.page, is_open=True),
    Endpoint("GET", "/viewer/{asset}", viewer.asset, is_open=True),
]


def create_app(backend: Backend) -> Starlette:
    by_path: defaultdict[str, dict[str, Endpoint]] = defaultdict(dict)
    for endpoint in ENDPOINTS:
        by_path[endpoint.path][endpoint.method] = endpoint
    app = Starlette(
        routes=[_route(path, by_method) for path, by_method in by_path.items()],
        exception_handlers=dict.fromkeys(
            (StepwellError, HTTPException, ClientDisconnect), responses.on_error
        ),
        middleware=_middleware(backend),
        lifespan=backend.changes.listening,
    )
    app.router.redirect_slashes = False
    app.state.backend = backend
    app.state.endpoints = ENDPOINTS
    return app


def _middleware(backend: Backend) -> list[Middleware]:
    origins, layers = backend.policy.cors_origins, []
    if backend.authority.is_open:
        layers.append(Middleware(guards.SiteGuard, origins))
    if origins:
        cors = Middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "HEAD", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Content-Disposition", "Content-Range", "ETag", "Retry-After"],
        )
        layers.append(cors)
    return layers


def _route(path: str, by_method: dict[str, Endpoint]) -> Route:
    """One route a path, so that a 405 names all of its methods."""

    async def serve(request: Request) -> Response:
        endpoint = by_method["GET" if request.method == "HEAD" else request.method]
        if endpoint.for_any_token:
            guards.authenticate(request)
        elif not endpoint.is_open:
            guards.authorise(request, endpoint.by_thread_filter)
        if endpoint.filters is not None:
            parameters.refuse_other_filters(request, endpoint.filters)
        return await endpoint.handler(request)

    return Route(path, serve, methods=list(by_method))
