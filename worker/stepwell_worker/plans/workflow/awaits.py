"""Noticing a forgotten `await`, which would otherwise leave out a step or an approval unseen."""

import sys
from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

from stepwell_store.protocol.errors import Code, StepwellError

Method = TypeVar("Method", bound=Callable[..., Any])


class Unawaited:
    """The calls of the body's present turn that nothing has started.

    One that is kept for a later turn is left alone, since a body may have reason to drop it then.
    """

    def __init__(self) -> None:
        self.calls: dict[_Origin, None] = {}

    def end_turn(self, has_ended: bool) -> str | None:
        """What to say of the first that was dropped, or of any if the body has ended."""
        calls, self.calls = self.calls, {}
        return next((str(each) for each in calls if has_ended or each.is_dropped), None)


class _Origin:
    __slots__ = ("code", "is_dropped", "line", "method")

    def __init__(self, method: str) -> None:
        frame = sys._getframe(2)
        self.method, self.code, self.line = method, frame.f_code, frame.f_lineno
        self.is_dropped = False

    def __str__(self) -> str:
        place = f"{self.code.co_qualname} ({self.code.co_filename}, line {self.line})"
        return f"{self.method}(…) was not awaited, in {place}. Put `await` before it."


class Unstarted(Coroutine[Any, Any, Any]):
    """A coroutine that takes itself off the list once it is awaited, cancelled or closed."""

    __slots__ = ("_calls", "_coroutine", "_origin")

    def __init__(
        self, coroutine: Coroutine[Any, Any, Any], origin: _Origin, unawaited: Unawaited
    ) -> None:
        self._coroutine, self._origin, self._calls = coroutine, origin, unawaited.calls
        self._calls[origin] = None

    def _used(self) -> Coroutine[Any, Any, Any]:
        self._calls.pop(self._origin, None)
        return self._coroutine

    def __await__(self) -> Generator[Any, None, Any]:
        return self._used().__await__()

    def send(self, value: Any) -> Any:
        return self._used().send(value)

    def throw(self, *error: Any) -> Any:
        return self._used().throw(*error)

    def close(self) -> None:
        self._used().close()

    def __bool__(self) -> NoReturn:
        raise StepwellError(Code.WORKFLOW_FAILED, str(self._origin))

    def __del__(self) -> None:
        self._origin.is_dropped = True


def must_await(name: str) -> Callable[[Method], Method]:
    """For an `async def` method of an object that has an `_unawaited`."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def call(self: Any, /, *args: Any, **keywords: Any) -> Unstarted:
            return Unstarted(method(self, *args, **keywords), _Origin(name), self._unawaited)

        return cast("Method", call)

    return decorate
