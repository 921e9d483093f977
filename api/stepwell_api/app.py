"""The application: its routes, its middleware and its handling of errors."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from stepwell_api.auth import guards
from stepwell_api.backend.services import Backend
from stepwell_api.http import responses
from stepwell_api.routes import (
    activity,
    approvals,
    archives,
    changes,
    events,
    logs,
    metrics,
    runs,
    schedules,
    search,
    server,
    tenants,
    threads,
    uploads,
    usage,
    viewer,
    workspaces,
)
from stepwell_api.routing import endpoints
from stepwell_store.protocol.errors import StepwellError

_MODULES_BY_TAG = {
    "Runs": [runs, logs],
    "Schedules": [schedules],
    "Tenants": [tenants],
    "Approvals": [approvals],
    "Threads": [threads],
    "Workspaces": [workspaces, uploads, changes, search, archives],
    "Events": [events],
    "Usage": [usage, activity],
    "Server": [server, metrics],
    "Viewer": [viewer],
}
ENDPOINTS = [
    endpoint
    for tag, modules in _MODULES_BY_TAG.items()
    for module in modules
    for endpoint in endpoints.declared_in(module, tag)
]


def create_app(backend: Backend) -> Starlette:
    app = Starlette(
        routes=endpoints.routes(ENDPOINTS, backend),
        exception_handlers=dict.fromkeys(
            (StepwellError, HTTPException, ClientDisconnect), responses.on_error
        ),
        middleware=_middleware(backend),
        lifespan=backend.changes.listening,
    )
    app.router.redirect_slashes = False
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
            allow_methods=["GET", "HEAD", "POST", "PUT", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Content-Disposition", "Content-Range", "ETag", "Retry-After"],
        )
        layers.append(cors)
    return layers
