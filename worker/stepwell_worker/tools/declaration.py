"""Declaring tools, and the two exceptions by which a tool steers its step."""

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Literal, TypeAlias, TypeVar, cast, overload

from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import DEFAULT_QUEUE, Limit
from stepwell_store.protocol.rates import parse_rate
from stepwell_worker.tools import callables
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.parameters import Parameters, bad_definition

Function = TypeVar("Function", bound=Callable[..., Any])
ApprovalKind: TypeAlias = Literal["call", "changes"]

_MARK = "__stepwell_tool__"
# What every model provider takes as the name of a tool.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CODE = re.compile(r"[!-~]{1,100}")


class ToolError(StepwellError):
    """Fails the step at once, with this message and code. It is not retried."""

    def __init__(self, message: str, code: str = Code.TOOL_FAILED.value) -> None:
        if not isinstance(code, str) or not _CODE.fullmatch(code):
            raise ValueError("code must be a short ASCII name such as 'invoice.not_found'")
        super().__init__(code, str(message))
        # Copying an exception calls its class with `args`, so they follow this signature.
        self.args = (self.message, code)


class Retry(Exception):
    """Runs the step again `after` so many seconds. It frees the worker and uses up no retry."""

    def __init__(self, after: float) -> None:
        if not is_seconds(after):
            raise ValueError(f"after must be a finite number of seconds, 0 or more, not {after!r}")
        super().__init__(after)
        self.after = float(after)


@dataclass(frozen=True, slots=True)
class Tool:
    """What `@tool` or `@workflow` records about a function, for a worker to offer and call it."""

    name: str
    description: str
    function: Callable[..., Any]
    is_async: bool
    retries: int
    timeout: float | None
    queue: str
    parameters: Parameters = field(repr=False, compare=False)
    # Makes imports inside the function find the modules of the project that it came from.
    enter_project: Callable[[], None] | None = field(default=None, repr=False, compare=False)
    approval: ApprovalKind | None = None
    is_workflow: bool = False
    limit: Limit | None = None

    @property
    def schema(self) -> JsonObject:
        """The JSON Schema of the arguments, without `ctx`."""
        return self.parameters.schema

    def bind(self, ctx: Context, arguments: JsonObject) -> Callable[[], Any]:
        """Validate `arguments`, and give the call to make. For an async tool it is a coroutine."""
        if self.enter_project is not None:
            self.enter_project()
        return self.parameters.bind(self.function, ctx, arguments)


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *,
    name: str | None = None,
    retries: int = 0,
    timeout: float | None = None,
    queue: str = DEFAULT_QUEUE,
    approval: ApprovalKind | None = None,
    rate: str | None = None,
    concurrency: int | None = None,
) -> Callable[[Function], Function]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retries: int = 0,
    timeout: float | None = None,
    queue: str = DEFAULT_QUEUE,
    approval: ApprovalKind | None = None,
    rate: str | None = None,
    concurrency: int | None = None,
) -> Any:
    """Declare a function as a tool. It stays the same function, and can be called as before.

    A model sees its docstring and its type hints. If it raises, it is tried `retries` more times.
    Each attempt has `timeout` seconds, and runs on a worker that serves `queue`.
    With `approval`, a person decides on the "call" before it executes, or on its "changes" after.
    `rate`, such as "5/s", and `concurrency` limit its attempts on all workers together.

    For a bound method or a callable object, the tool is the new callable that this returns.
    """

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        check_function(function)
        own_name = callables.name_of(function)
        chosen = own_name if name is None else name
        check_options(own_name, chosen, retries, timeout, queue)
        if approval not in (None, "call", "changes"):
            raise bad_definition(own_name, f'has approval={approval!r}. Give "call" or "changes"')
        is_object = not (inspect.isfunction(function) or hasattr(function, "__wrapped__"))
        if inspect.ismethod(function) or (is_object and not isinstance(function, partial)):
            function = partial(function)  # Which, unlike them, is sure to take the mark.
        declared = Tool(
            name=chosen,
            description=callables.description_of(function),
            function=function,
            is_async=callables.is_async(function),
            retries=retries,
            timeout=timeout,
            queue=queue,
            parameters=Parameters(chosen, function),
            approval=approval,
            limit=_limit(chosen, rate, concurrency),
        )
        mark(function, declared)
        return function

    return declare if function is None else declare(function)


def _limit(name: str, rate: str | None, concurrency: int | None) -> Limit | None:
    if concurrency is not None and (type(concurrency) is not int or not 0 < concurrency < 2**30):
        raise bad_definition(name, f"has concurrency={concurrency!r}. Give a whole number from 1")
    try:
        if rate is not None:
            parse_rate(rate)
    except ValueError as error:
        raise bad_definition(name, f"has rate={rate!r}, but {error}") from None
    return Limit.of(f"tool:{name}", rate, concurrency) if rate or concurrency else None


def is_tool(value: object) -> bool:
    if type(value) is MethodType:  # `@tool` stands above the method, in its class.
        value = value.__func__
    if type(value) is FunctionType:
        return isinstance(value.__dict__.get(_MARK), Tool)
    # A static look-up, because a module's globals may hold proxies that act on any attribute.
    return isinstance(inspect.getattr_static(value, _MARK, None), Tool)


def tool_of(function: Callable[..., Any]) -> Tool:
    """The tool that `@tool` declared on `function`."""
    declared = getattr(function, _MARK, None)
    if not isinstance(declared, Tool):
        raise bad_definition(callables.name_of(function), "is not declared. Put @tool above it")
    if declared.function is function:
        return declared
    # A decorator above @tool copied the mark, and must not be bypassed.
    declared = replace(declared, function=function, is_async=callables.is_async(function))
    # A partial or a method takes fewer arguments than were declared.
    if isinstance(function, partial | MethodType) and not declared.is_workflow:
        return replace(declared, parameters=Parameters(declared.name, function))
    return declared


def mark(function: Callable[..., Any], declared: Tool) -> None:
    earlier = getattr(function, _MARK, None)
    if isinstance(earlier, Tool) and earlier.function is function and earlier != declared:
        raise bad_definition(
            declared.name, f"is already declared as {earlier.name!r}. Give each tool its own def"
        )
    setattr(function, _MARK, declared)


def check_function(function: Any) -> None:
    if isinstance(function, str):
        raise bad_definition(function, f"needs its name as a keyword: @tool(name={function!r})")
    name = callables.name_of(function)
    if not callable(function) or callables.source_of(function) is None:
        raise bad_definition(name, "is not a plain function. Call it from a def under @tool")
    if callables.is_generator(function):
        raise bad_definition(name, "is a generator. Return one result instead of yielding")


def check_options(
    label: str, name: object, retries: object, timeout: object, queue: object
) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        problem = f"has the name {name!r}. Give it name=…, of 1 to 64 ASCII letters, digits, _ or -"
    elif type(retries) is not int or retries < 0:
        problem = f"has retries={retries!r}. Give a whole number, 0 or more"
    elif timeout is not None and (not is_seconds(timeout) or timeout == 0):
        problem = f"has timeout={timeout!r}. Give a number of seconds above 0, or None"
    elif not isinstance(queue, str) or not limits.QUEUE_NAME.fullmatch(queue):
        problem = f"has queue={queue!r}. Give 1 to 64 ASCII letters, digits, _, - or ."
    else:
        return
    raise bad_definition(label, problem)


def is_seconds(value: object) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and 0 <= cast(float, value) <= sys.float_info.max
