"""How one definition of a request serves both clients.

A request is written once, as a generator that does no I/O: a plan. It yields what it needs done,
and a driver does that, blocking or awaiting. `@call` and `@iterate` make a plan a method, whose
type follows from the driver of the resource that it is on.
"""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from dataclasses import dataclass
from functools import update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, overload

if TYPE_CHECKING:
    from stepwell.client.drivers import Asyncio, Blocking

T = TypeVar("T")
P = ParamSpec("P")
Driver = TypeVar("Driver", bound="Blocking | Asyncio")


@dataclass(frozen=True, slots=True)
class Send:
    """Gives the response. With `stream`, a 200 is left open for `NextFrame`.

    With `download`, a media type, a 200 of that type is left open for `NextChunk`.
    """

    method: str
    path: str
    query: dict[str, str]
    body: bytes | None = None
    stream: bool = False
    extra_seconds: float = 0
    download: str | None = None


class NextFrame:
    """Gives the open stream's next frame, or None at its end."""


class NextChunk:
    """Gives the open download's next bytes, or None at its end."""


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


@dataclass(frozen=True, slots=True)
class Emit(Generic[T]):
    """Hands an item to whoever iterates."""

    item: T


Effect: TypeAlias = Send | NextFrame | NextChunk | Pause
Plan: TypeAlias = Generator[Effect, Any, T]
Items: TypeAlias = Generator[Effect | Emit[T], Any, None]


class Resource(Generic[Driver]):
    def __init__(self, driver: Driver) -> None:
        self._driver: Driver = driver
        self._server = driver.server


class _Method:
    def __init__(self, plan: Callable[..., Any], verb: str) -> None:
        self.__doc__ = plan.__doc__

        def start(resource: Resource[Any], /, *args: Any, **options: Any) -> Any:
            return getattr(resource._driver, verb)(plan(resource, *args, **options))

        self._start = update_wrapper(start, plan)

    def _bound(self, resource: object) -> Any:
        return self._start if resource is None else MethodType(self._start, resource)


class call(_Method, Generic[P, T]):
    """A method that gives the plan's result: directly, or to be awaited."""

    def __init__(self, plan: Callable[Concatenate[Any, P], Plan[T]]) -> None:
        super().__init__(plan, "run")

    @overload
    def __get__(self, resource: "Resource[Blocking]", owner: Any) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, resource: "Resource[Asyncio]", owner: Any
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, resource: object, owner: Any) -> Any:
        return self._bound(resource)


class iterate(_Method, Generic[P, T]):
    """A method that gives what the plan emits, to `for` or to `async for`."""

    def __init__(self, plan: Callable[Concatenate[Any, P], Items[T]]) -> None:
        super().__init__(plan, "iterate")

    @overload
    def __get__(self, resource: "Resource[Blocking]", owner: Any) -> Callable[P, Generator[T]]: ...
    @overload
    def __get__(
        self, resource: "Resource[Asyncio]", owner: Any
    ) -> Callable[P, AsyncGenerator[T]]: ...
    def __get__(self, resource: object, owner: Any) -> Any:
        return self._bound(resource)
