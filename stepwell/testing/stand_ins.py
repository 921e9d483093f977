"""The tools of a unit test: real ones as the workflow names them, unless a result is supplied."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from stepwell_store.protocol.messages import Complete, Failure, Outcome
from stepwell_worker.plans.model.config import Models
from stepwell_worker.plans.model.conversations import read_conversation
from stepwell_worker.plans.project import ProjectToolkit
from stepwell_worker.plans.workflow.api import Target, Workflow
from stepwell_worker.plans.workflow.plan import Running
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.execution import Executor
from stepwell_worker.steps.plan import Plan, Step, tool_outcome
from stepwell_worker.tools import callables
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import Tool, is_tool, tool_of
from stepwell_worker.tools.registry import RESERVED_NAMES, Registry

AGENT = "wf.agent"


class StandIns(Registry):
    def __init__(
        self, workflow: Tool, tools: Iterable[Callable[..., Any]], results: Mapping[Target, Any]
    ) -> None:
        super().__init__((), "read-write", list(RESERVED_NAMES))
        self.calls: list[tuple[str, dict[str, Any]]] = []
        self._real: dict[str, Callable[..., Any]] = {}
        self.results = {
            tool_of(key).name if callable(key) else key: value for key, value in results.items()
        }
        beside = getattr(callables.source_of(workflow.function), "__globals__", {}).values()
        self._learn(self.offered)
        self._learn(map(tool_of, filter(is_tool, list(beside))))
        self._learn([workflow, *map(tool_of, [*tools, *filter(callable, results)])])
        for name in self.results.keys() - {AGENT}:
            self.target(name)  # With a misspelt name, the real tool would execute.

    def declaration(self, function: Callable[..., Any]) -> Tool:
        declared = tool_of(function)
        if self._real.get(declared.name) is not function:
            self._learn([declared])
        return declared

    def _learn(self, tools: Iterable[Tool]) -> None:
        for tool in tools:
            self._real[tool.name] = tool.function
            if not tool.is_workflow:
                self._by_name[tool.name] = replace(tool, function=self._recorded(tool), limit=None)
            elif tool.name in self.results:
                self.workflows[tool.name] = replace(tool, function=self._as_one_step(tool))
            else:
                self.workflows[tool.name] = tool

    def _recorded(self, tool: Tool) -> Callable[..., Any]:
        @wraps(tool.function)
        def call(*args: Any, **keywords: Any) -> Any:
            by_place = (each for each in args if not isinstance(each, Context))
            given = dict(zip(tool.parameters.names, by_place, strict=False)) | keywords
            self.calls.append(
                (tool.name, {key: each for key, each in given.items() if type(each) is not Context})
            )
            return _result(self.results.get(tool.name, tool.function), *args, **keywords)

        return call

    def _as_one_step(self, workflow: Tool) -> Callable[..., Any]:
        @wraps(workflow.function)
        async def body(wf: Workflow, /, *args: Any, **keywords: Any) -> Any:
            call = partial(self._recorded(workflow), *args, **keywords)
            return await wf.step(workflow.name, lambda: call())

        return body


def _result(supplied: Any, /, *args: Any, **keywords: Any) -> Any:
    is_error_class = inspect.isclass(supplied) and issubclass(supplied, BaseException)
    if is_error_class or isinstance(supplied, BaseException):
        raise supplied
    return supplied(*args, **keywords) if callable(supplied) else supplied


class Toolkit(ProjectToolkit):
    registry: StandIns

    def __init__(self, registry: StandIns, guarded: Sequence[str]) -> None:
        super().__init__(registry, Models(), guarded)

    @property
    def suspended(self) -> OrderedDict[str, Running]:
        return self._suspended

    def plan(self, claim: HeldClaim, executor: Executor) -> Plan:
        if claim.grant.workflow is None and claim.grant.length is None:
            return _AgentPlan(self.registry, read_conversation(claim)[0]["message"])
        return super().plan(claim, executor)


class _AgentPlan(Plan):
    """A model run as one step, which gives the supplied answer."""

    def __init__(self, registry: StandIns, message: str) -> None:
        self._registry = registry
        self._message = message

    def current(self) -> Step:
        return Step(self._answer, AGENT, {"message": self._message})

    def succeeded(self, value: Any) -> Outcome:
        return tool_outcome(AGENT, value)

    def failed(self, error: Failure) -> None:
        return None

    def after(self, outcome: Outcome) -> Complete:
        return Complete(outcome.result)

    def advance(self, outcome: Outcome) -> None:
        return

    def _answer(self, ctx: Context) -> Any:
        self._registry.calls.append((AGENT, {"message": self._message}))
        return _result(self._registry.results[AGENT], ctx, self._message)
