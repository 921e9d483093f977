"""`wf`: what a workflow's function is given."""

import contextvars
import copy
import numbers
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import islice
from random import Random
from types import FunctionType
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeAlias, TypeVar, overload

from stepwell_store.files.paths import normalize
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Wait
from stepwell_store.protocol.output_schemas import OutputSchema
from stepwell_store.protocol.resources import decoded
from stepwell_worker.plans.workflow.asks import (
    Action,
    CallFunction,
    CallTool,
    CancelChildren,
    StartChildren,
    summary,
)
from stepwell_worker.plans.workflow.awaits import must_await
from stepwell_worker.plans.workflow.instance import Instance
from stepwell_worker.tools import output_types, results
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import Tool, is_seconds, is_tool
from stepwell_worker.tools.return_types import as_returned

T = TypeVar("T")
P = ParamSpec("P")
Duration: TypeAlias = float | timedelta
Target: TypeAlias = Callable[..., Any] | str

_REMEMBERED_TOOLS = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Decision:
    """A person's answer. If nobody decided in time, it is a rejection with no `by`."""

    approved: bool
    message: str | None = None
    by: str | None = None

    def __bool__(self) -> bool:
        """So that `if await wf.approval(…):` stops at a rejection."""
        return self.approved


class Child(Generic[T]):
    """A run that `Workflow.spawn` has started."""

    def __init__(self, wf: "Workflow", target: Tool | None, started: JsonObject) -> None:
        self.id: str = started["runId"]
        self._wf = wf
        self._unawaited = wf._unawaited
        self._target = target
        self._step: int = started["step"]

    @must_await("child.result")
    async def result(self) -> T:
        """Wait for it, merge its files and give its result. Raises its error, or a conflict."""
        results: list[T] = await self._wf._results(self._target, self._step, False)
        return results[0]

    @must_await("child.cancel")
    async def cancel(self) -> None:
        """Cancel it, unless it has ended."""
        await self._wf._ask("wf.cancel", self._step, CancelChildren(self._step))


class Workflow:
    """Asks for a run's steps and waits. Steps execute one at a time, in the order asked."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._unawaited = instance.unawaited
        self._declared: dict[object, tuple[str, Tool]] = {}
        self.run_id = instance.run.run_id
        self.thread_id = instance.run.thread_id
        self.tenant = instance.run.tenant
        metadata = instance.run.metadata
        self.metadata: dict[str, Any] = copy.deepcopy(metadata) if metadata else {}

    def now(self) -> datetime:
        """When the last step or wait ended, in UTC. It is the same on a replay."""
        self._instance.check_in_body()
        return _EPOCH + timedelta(microseconds=self._instance.now)

    @property
    def random(self) -> Random:
        """Gives the same numbers on a replay. They follow from the run's ID, so are no secret."""
        self._instance.check_in_body()
        return self._random

    @cached_property
    def _random(self) -> Random:
        return Random(self.run_id)

    @overload
    async def call(
        self,
        tool: Callable[Concatenate[Context, P], Awaitable[T]],
        /,
        *args: P.args,
        **arguments: P.kwargs,
    ) -> T: ...
    @overload
    async def call(
        self, tool: Callable[Concatenate[Context, P], T], /, *args: P.args, **arguments: P.kwargs
    ) -> T: ...
    @overload
    async def call(
        self, tool: Callable[P, Awaitable[T]], /, *args: P.args, **arguments: P.kwargs
    ) -> T: ...
    @overload
    async def call(self, tool: Callable[P, T], /, *args: P.args, **arguments: P.kwargs) -> T: ...
    @overload
    async def call(self, tool: str, /, **arguments: Any) -> Any: ...
    @must_await("wf.call")
    async def call(self, tool: Target, /, *args: Any, **arguments: Any) -> Any:
        """Call a tool as one step, with its own queue, retries and timeout."""
        name, declared = self._resolve(tool)
        given = _arguments(name, _by_name(declared, args, arguments) if args else arguments)
        ending = await self._instance.ask((name, summary(given)), CallTool(given))
        return _typed(declared, _result(ending))

    @overload
    async def step(
        self,
        name: str,
        fn: Callable[[], Awaitable[T]] | Callable[[Context], Awaitable[T]],
        retries: int = 0,
        timeout: Duration | None = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        fn: Callable[[], T] | Callable[[Context], T],
        retries: int = 0,
        timeout: Duration | None = None,
    ) -> T: ...
    @must_await("wf.step")
    async def step(
        self, name: str, fn: Callable[..., Any], retries: int = 0, timeout: Duration | None = None
    ) -> Any:
        """Call a function or a closure as one step. It may take a `Context`."""
        if _name("A step's name", name).startswith("wf."):
            raise _invalid("A step's name cannot start with 'wf.'")
        if not callable(fn):
            raise _invalid(f"The step {quoted(name)} needs a function, not what calling it gives")
        if type(retries) is not int or retries < 0:
            raise _invalid(f"retries must be a whole number, 0 or more, not {retries!r}")
        if (seconds := _seconds(timeout)) == 0:
            raise _invalid("A step's timeout must be above 0")
        action = CallFunction(fn, contextvars.copy_context(), retries, seconds)
        return as_returned(fn, await self._ask(name, None, action))

    @must_await("wf.sleep")
    async def sleep(self, duration: Duration) -> None:
        """Wait, holding no worker."""
        await self._wait(Wait("sleep", "", 0, 0, _seconds(duration) or 0))

    @must_await("wf.receive")
    async def receive(self, name: str, timeout: Duration | None = None) -> Any:
        """The payload of the next signal of this name. Raises `TimeoutError`."""
        seconds = _seconds(timeout)
        wait = Wait("signal", _name("A signal's name", name), 0, 0, seconds)
        ending = await self._instance.ask((wait.name, wait.subject), wait)
        if ending.get("timedOut"):
            raise TimeoutError(f"No signal {quoted(name)} came in time")
        return decoded(_result(ending))

    @must_await("wf.approval")
    async def approval(self, message: str, timeout: Duration | None = None) -> Decision:
        """Ask a person. If nobody decides in time, that is a rejection."""
        text = _name("An approval's message", message, limits.MESSAGE_CHARACTERS)
        wait = Wait("approval", summary(text), 0, 0, _seconds(timeout), text)
        return Decision(**await self._wait(wait))

    @overload
    async def spawn(self, target: Callable[..., Awaitable[T]], /, **arguments: Any) -> Child[T]: ...
    @overload
    async def spawn(self, target: Callable[..., T], /, **arguments: Any) -> Child[T]: ...
    @overload
    async def spawn(self, target: str, /, **arguments: Any) -> Child[Any]: ...
    @must_await("wf.spawn")
    async def spawn(self, target: Target, /, **arguments: Any) -> Child[Any]:
        """Start a tool or a workflow as a child run, on a fork of the files as they are now."""
        name, declared = self._resolve(target)
        given = _arguments(name, arguments)
        started = await self._ask(f"wf.spawn({name})", given, StartChildren(name, [given], 1))
        return Child(self, declared, started)

    @overload
    async def map(
        self,
        target: Callable[..., Awaitable[T]],
        arguments: Iterable[Mapping[str, Any]],
        limit: int = 100,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        target: Callable[..., T],
        arguments: Iterable[Mapping[str, Any]],
        limit: int = 100,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        target: Target,
        arguments: Iterable[Mapping[str, Any]],
        limit: int = 100,
        return_exceptions: bool = False,
    ) -> list[Any]: ...
    @must_await("wf.map")
    async def map(
        self,
        target: Target,
        arguments: Iterable[Mapping[str, Any]],
        limit: int = 100,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """A child for each dict, `limit` at once. Gives their results in order, when all end.

        If one fails, this raises its error and merges nothing. With `return_exceptions`, the error
        stands in its place and the others merge.
        """
        name, declared = self._resolve(target)
        if type(limit) is not int or limit < 1:
            raise _invalid(f"limit must be a whole number, 1 or more, not {limit!r}")
        every = [_arguments(name, each) for each in islice(arguments, limits.MAP_CHILDREN + 1)]
        if len(every) > limits.MAP_CHILDREN:
            message = (
                f"A map may have {limits.MAP_CHILDREN:,} children. Map over parts of the list."
            )
            raise StepwellError(Code.WORKFLOW_TOO_LARGE, message)
        if not every:
            return []
        action = StartChildren(name, every, min(limit, len(every)))
        started = await self._ask(f"wf.map({name})", every, action)
        return await self._results(declared, started["step"], bool(return_exceptions))

    @must_await("wf.agent")
    async def agent(
        self,
        message: str,
        *,
        instructions: str | None = None,
        tools: Sequence[Target] | None = None,
        model: str | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        output_schema: Any = None,
        attachments: Sequence[str] | None = None,
    ) -> Any:
        """The answer of a model run, which is a child with an empty conversation.

        With `output_schema`, a JSON Schema or a type, the answer is such a value.
        """
        options: JsonObject = {"message": _name("A message", message, limits.RESULT_BYTES)}
        if instructions is not None:
            options["instructions"] = _name("instructions", instructions, limits.RESULT_BYTES)
        if isinstance(tools, str):
            raise _invalid("tools must be a list")
        if tools is not None:
            options["tools"] = [self._resolve(each)[0] for each in tools]
        if model is not None:
            options["model"] = _name("A model's name", model)
        if max_turns is not None:
            options["maxTurns"] = _count("max_turns", max_turns)
        if max_tokens is not None:
            options["maxTokens"] = _count("max_tokens", max_tokens)
        if attachments is not None and (paths := _attachments(attachments)):
            options["attachments"] = paths
        request, is_type = options, not isinstance(output_schema, Mapping | None)
        if output_schema is not None:
            request = options | {"outputSchema": _output_schema(output_schema)}
            # For a replay. A type's schema changes with its docstring, or with pydantic's release.
            options = options | {"outputSchema": "type"} if is_type else request
        started = await self._ask("wf.agent", options, StartChildren(None, [request], 1))
        answer = (await self._results(None, started["step"], False))[0]
        if is_type:
            return output_types.typed(output_schema, answer, "The model's answer")
        return answer

    async def _results(self, target: Tool | None, step: int, tolerates: bool) -> list[Any]:
        endings = await self._wait(Wait("children", str(step), 0, 0, tolerates_errors=tolerates))
        return [
            StepwellError(**each["error"])
            if tolerates and "error" in each
            else _typed(target, _result(each))
            for each in endings
        ]

    async def _ask(self, name: str, arguments: Json, action: Action) -> Json:
        return _result(await self._instance.ask((name, summary(arguments)), action))

    async def _wait(self, wait: Wait) -> Json:
        return _result(await self._instance.ask((wait.name, wait.subject), wait))

    def _resolve(self, target: object) -> tuple[str, Tool | None]:
        """A name that the project lacks fails its step, so that a resume can try it again."""
        if (is_plain := type(target) is FunctionType) and target in self._declared:
            return self._declared[target]
        self._instance.check_in_body()
        if callable(target) and is_tool(target):
            declared = self._instance.registry.declaration(target)
            if is_plain and len(self._declared) < _REMEMBERED_TOOLS:
                self._declared[target] = declared.name, declared
            return declared.name, declared
        if callable(target):
            name = getattr(target, "__name__", "That function")
            raise _invalid(f"{name} has no @tool or @workflow. Declare it, or use wf.step")
        if not isinstance(target, str):
            raise _invalid(
                f"A tool is given as its function or its name, not as {type(target).__name__}. Do "
                "not call it: write wf.call(tool, x=1), not wf.call(tool(1))"
            )
        name = _name("A tool's name", target)
        try:
            return name, self._instance.registry.target(name)
        except StepwellError:
            return name, None


def _result(ending: JsonObject) -> Json:
    if error := ending.get("error"):
        raise StepwellError(error["code"], error["message"])
    return ending.get("result")


def _typed(declared: Tool | None, result: Json) -> Any:
    return as_returned(declared.function, result) if declared else decoded(result)


def _by_name(declared: Tool | None, args: tuple[Any, ...], keywords: dict[str, Any]) -> JsonObject:
    names = declared.parameters.names[: len(args)] if declared else []
    if len(names) < len(args) or keywords.keys() & names:
        raise _invalid("The tool does not take these arguments by position. Give them by name")
    return dict(zip(names, args, strict=True)) | keywords


def _arguments(name: str, arguments: object) -> JsonObject:
    if not isinstance(arguments, (dict, Mapping)):
        raise _invalid(
            f"The arguments of {name} must be a dict, not {type(arguments).__name__}. A map takes "
            'one for each child, as in [{"path": each} for each in paths]'
        )
    if Workflow in map(type, arguments.values()):
        raise _invalid(f"Do not pass `wf` to {name}. Stepwell gives it its own `ctx` or `wf`")
    plain: JsonObject = results.to_json(arguments, _call_of(name))
    return plain


@lru_cache(maxsize=1024)
def _call_of(name: str) -> results.Subject:
    return results.Subject(f"The call of {name}", "arguments", Code.TOOL_INVALID_ARGUMENTS)


def _name(subject: str, text: object, most: int = limits.NAME_CHARACTERS) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > most:
        raise _invalid(f"{subject} must be text, of 1 to {most:,} characters")
    return str.encode(text, errors="backslashreplace").decode()


def _count(name: str, value: object) -> int:
    if type(value) is not int or not 0 < value < 2**53:
        raise _invalid(f"{name} must be a whole number, 1 or more, not {value!r}")
    return value


def _attachments(given: object) -> list[str]:
    if not (isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)):
        raise _invalid("attachments must be a list of paths in the workspace")
    if len(given) > limits.ATTACHMENTS:
        raise _invalid(f"A message may have {limits.ATTACHMENTS} attachments, not {len(given)}")
    return [normalize(each) for each in given]


def _output_schema(given: object) -> Json:
    code = Code.WORKFLOW_INVALID_ARGUMENTS
    plain = dict(given) if isinstance(given, Mapping) else output_types.schema_of(given, code)
    schema = results.to_json(plain, results.Subject("The call of wf.agent", "output_schema", code))
    try:
        OutputSchema(schema)
    except StepwellError as error:
        raise StepwellError(code, error.message) from None
    return schema


def _seconds(duration: object) -> float | None:
    """A time that has passed is no wait."""
    if duration is None:
        return None
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) and isinstance(seconds, numbers.Real):  # NumPy's.
        seconds = float(seconds)
    if isinstance(duration, datetime):
        raise _invalid("A duration is not a datetime. To wait until then, subtract wf.now()")
    if not isinstance(seconds, int | float) or seconds is True or not is_seconds(abs(seconds)):
        raise _invalid(f"A duration is a number of seconds or a timedelta, not {duration!r}")
    return max(float(seconds), 0)


def _invalid(problem: str) -> StepwellError:
    return StepwellError(Code.WORKFLOW_INVALID_ARGUMENTS, f"{problem}.")
