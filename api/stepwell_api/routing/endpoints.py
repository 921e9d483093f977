"""Declaring a route beside its handler, and serving what has been declared."""

import asyncio
import copy
import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import CoroutineType, ModuleType
from typing import Any, Self, get_args, get_origin

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from stepwell_api.auth.guards import Access, admit
from stepwell_api.backend.services import Backend, backend_of
from stepwell_api.http import responses
from stepwell_api.http.bodies import JsonBody
from stepwell_api.http.queries import QueryRequest
from stepwell_api.http.requests import Body
from stepwell_api.routing.parameters import METADATA, Parameter
from stepwell_store.protocol.bus import outcome_unknown
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted

_OWNERS = {
    "thread": "The thread's workspace at present.",
    "run": "The workspace as the run found it, plus what it has written.",
}


@dataclass(eq=False, repr=False)
class Endpoint:
    """Declares a route, as the decorator of its handler.

    The handler's name gives the operation's ID, and its docstring the summary and description.
    An argument is the `Request`, the `Backend`, a `JsonBody[model]`, a `str` named in the path, or
    is `Annotated` with a `Parameter` or a function of the request. They are read in order, so the
    first that is wrong gives the error. The handler returns a `Response`, JSON or None.
    """

    method_and_path: str
    """A path that starts with `/workspace` is served under each thread and under each run."""
    answers: Mapping[int, JsonObject]
    """The first has the status for a handler that returns no `Response`."""
    _: KW_ONLY
    access: Access = Access.OWNER
    errors: Sequence[Code] = ()
    """Apart from those that follow from the path, the parameters, the body and `access`."""
    also_reads: Sequence[Parameter] = ()
    """Parameters that are not arguments: the handler reads them later, as in a transaction."""
    is_list: bool = False
    """It refuses the filters of other lists. A route that takes a filter is a list anyway."""
    has_raw_body: bool = False
    """Its handler reads the body itself, as bytes of any type."""
    tag: str = field(init=False)

    def __call__(self, handler: Callable[..., Awaitable[object]]) -> Self:
        self.method, self.path = self.method_and_path.split()
        summary, _, description = (handler.__doc__ or "").partition("\n")
        self.summary, self.description = summary.removesuffix("."), " ".join(description.split())
        self.handler, self.name = handler, handler.__name__
        self.body: type[Body] | None = None
        self.parameters: list[Parameter] = []
        self._readers = [*map(self._reader, inspect.signature(handler).parameters.values())]
        self.filters = [p.name for p in (*self.also_reads, *self.parameters) if p.is_filter]
        self.is_list |= bool(self.filters)
        return self

    def _reader(self, argument: inspect.Parameter) -> Callable[[Request], Any]:
        name, kind = argument.name, argument.annotation
        if kind is Request:
            return lambda request: request
        if kind is Backend:
            return backend_of
        if kind is str and f"{{{name}" in self.path:
            return lambda request: request.path_params[name]
        if get_origin(kind) is JsonBody:
            model = self.body = get_args(kind)[0]
            return lambda request: _body(request, model)
        match getattr(kind, "__metadata__", None):
            case [Parameter() as parameter]:
                self.parameters.append(parameter)
                return parameter.read
            case [function] if inspect.isfunction(function):
                return function
        raise TypeError(f"{self.name}: nothing in a request gives `{argument}`.")

    async def respond(self, request: Request) -> Response:
        arguments = []
        for reader in self._readers:
            value = reader(request)
            arguments.append(await value if type(value) is CoroutineType else value)
        try:
            result = await self.handler(*arguments)
        finally:
            if self.body:
                await next(each for each in arguments if isinstance(each, JsonBody)).close()
        if isinstance(result, Response):
            return result
        status = next(iter(self.answers))
        return Response(None, status) if result is None else responses.json(result, status)


def _body(request: Request, model: type[Body]) -> JsonBody[Body]:
    backend = backend_of(request)
    return JsonBody(request, model, backend.authority.is_open, backend.budgets)


def declared_in(module: ModuleType, tag: str) -> Iterator[Endpoint]:
    for endpoint in (each for each in vars(module).values() if isinstance(each, Endpoint)):
        endpoint.tag = tag
        if not endpoint.path.startswith("/workspace"):
            yield endpoint
            continue
        for owner, description in _OWNERS.items():
            view = copy.copy(endpoint)
            view.path = f"/v1/{owner}s/{{{owner}}}{endpoint.path}"
            view.name, view.description = endpoint.name.replace("_", f"_{owner}_", 1), description
            yield view


def routes(endpoints: Sequence[Endpoint], backend: Backend) -> list[Route]:
    """One route a path, so that a 405 names all of its methods."""
    filters = {name for endpoint in endpoints for name in endpoint.filters}
    by_path: defaultdict[str, dict[str, Endpoint]] = defaultdict(dict)
    for each in sorted(endpoints, key=_busiest_first):
        by_path[each.path][each.method] = each

    return [
        Route(path, _Resource(by_method, backend, filters), methods=list(by_method))
        for path, by_method in by_path.items()
    ]


def _busiest_first(endpoint: Endpoint) -> tuple[bool, bool]:
    """Starlette tries paths in order."""
    return "/exports" not in endpoint.path, "/workspace" not in endpoint.path


@dataclass(eq=False)
class _Resource:
    """An ASGI application, since Starlette would wrap a function in a second error handler."""

    by_method: dict[str, Endpoint]
    backend: Backend
    filters: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self.by_method["GET" if scope["method"] == "HEAD" else scope["method"]]
        backend = scope["backend"] = self.backend
        request = QueryRequest(scope, receive, send)
        admit(request, endpoint.access, backend.authority, backend.read.run)
        if endpoint.is_list and scope["query_string"]:
            _refuse_other_filters(request, self.filters, endpoint.filters)
        response = None
        try:
            response = await endpoint.respond(request)
            await response(scope, receive, send)
        except asyncio.CancelledError:  # The server is stopping, and would answer with a bare 500.
            is_held = isinstance(response, responses.Streamed) and not responses.has_begun(request)
            if response is None or is_held:
                raise outcome_unknown("Stepwell is shutting down") from None
            raise


def _refuse_other_filters(request: Request, known: Collection[str], taken: Sequence[str]) -> None:
    """A caller who took a whole list for a filtered one might act on all of it."""
    for name, value in request.query_params.multi_items():
        kind = METADATA.name if name.startswith("metadata.") else name
        if value and kind in known and kind not in taken:
            offer = ", ".join(f"`{each}`" for each in taken) or "no filter"
            message = f"This list cannot be narrowed by {quoted(name, 60)}. It takes {offer}."
            raise StepwellError(Code.REQUEST_INVALID, message)
