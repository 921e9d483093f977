"""How one definition of a request serves both clients.

A request is written once, as a generator that does no I/O: an operation. It yields the effects
that it needs, and a driver performs them, blocking or awaiting. `drivers.call` and
`drivers.iterate` make an operation a method.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Send:
    """Gives the response. A 200 with the media type `stream` is left open for `Receive`."""

    method: str
    path: str
    query: dict[str, str]
    body: bytes | None = None
    stream: str | None = None
    extra_seconds: float = 0


class Receive:
    """Gives the open response's next frame or bytes, or None at its end."""


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


@dataclass(frozen=True, slots=True)
class Emit(Generic[T]):
    """Hands an item to whoever iterates."""

    item: T


Effect: TypeAlias = Send | Receive | Pause
Operation: TypeAlias = Generator[Effect, Any, T]
Items: TypeAlias = Generator[Effect | Emit[T], Any, None]
