"""Seeing through partials, bound methods and callable objects, to the function that they call."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any


def layers(function: Any, through_decorators: bool = True) -> Iterator[Any]:
    """`function`, what it calls, and so on inwards."""
    while function is not None:
        yield function
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif inspect.isclass(function):
            return
        elif hasattr(function, "__wrapped__"):
            if not through_decorators:
                return
            function = inspect.unwrap(function, stop=_binds_arguments)
        else:
            call = inspect.getattr_static(type(function), "__call__", None)
            function = call if inspect.isfunction(call) else None


def source_of(function: Any) -> FunctionType | None:
    """The `def` or lambda at the bottom. A class or a built-in has none."""
    if type(function) is FunctionType and "__wrapped__" not in function.__dict__:
        return function
    *_, innermost = None, *layers(function)
    return innermost if isinstance(innermost, FunctionType) else None


def name_of(function: Any) -> str:
    for layer in layers(function):
        if hasattr(layer, "__name__"):
            return str(layer.__name__)
        if not isinstance(layer, partial):
            break
        function = layer.func
    return type(function).__name__


def description_of(function: Any) -> str:
    """The outermost docstring. An object has its class's, or else that of its `__call__`."""
    texts = (inspect.getdoc(each) for each in layers(function) if each.__doc__ != partial.__doc__)
    return next(filter(None, texts), "")


def is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, layers(function, through_decorators=False)))


def is_generator(function: Any) -> bool:
    """A decorator may well turn a generator into one result, so it is taken at its word."""
    return any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in layers(function, through_decorators=False)
    )


def bound_keywords(function: Any) -> set[str]:
    return {
        name for each in layers(function) if isinstance(each, partial) for name in each.keywords
    }


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if isinstance(function, partial):
        # After `update_wrapper`, inspect would give the parameters that are bound as well.
        function = partial(function.func, *function.args, **function.keywords)
    return inspect.signature(function)


def _binds_arguments(function: Any) -> bool:
    return isinstance(function, partial) or inspect.ismethod(function)
