"""How one definition of a request serves both clients.

A request is written once, as a generator that does no I/O: an operation. It yields the effects
that it needs, and a driver performs them, blocking or awaiting. `drivers.call` and
`drivers.iterate` make an operation a method.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from stepwell.client.sources import Source

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Send:
    """Gives the response. A 200 with the media type `stream` is left open for `Receive`."""

    method: str
    path: str
    query: dict[str, str]
    body: bytes | Source | None = None
    stream: str | None = None
    extra_seconds: float = 0
    headers: dict[str, str] = field(default_factory=dict)


class Receive:
    """Gives the open response's next frame or bytes, or None at its end."""


@dataclass(frozen=True, slots=True)
class Offload:
    """Gives the result of work on a local file, which must not block an event loop."""

    work: Callable[[], object]


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


@dataclass(frozen=True, slots=True)
class Emit(Generic[T]):
    """Hands an item to whoever iterates."""

    item: T


Effect: TypeAlias = Send | Receive | Offload | Pause
Operation: TypeAlias = Generator[Effect, Any, T]
Items: TypeAlias = Generator[Effect | Emit[T], Any, None]
