"""Stepwell's own tools, offered to an agent."""

import copy
from collections.abc import Callable
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from stepwell.pydantic_ai import approvals
from stepwell.pydantic_ai.durability import StepwellDurability
from stepwell_store.protocol.errors import Code
from stepwell_worker.plans.model.tool_calls import decode_json_text, parse_arguments
from stepwell_worker.plans.workflow.asks import CallTool, summary
from stepwell_worker.plans.workflow.instance import Instance, running_instance
from stepwell_worker.tools.declaration import is_tool, tool_of
from stepwell_worker.tools.registry import RESERVED_NAMES

_AN_OBJECT = SchemaValidator(core_schema.dict_schema())  # The step checks the rest.


def toolset(*tools: Callable[..., Any] | str, files: bool = True) -> AbstractToolset[Any]:
    """Offer an agent these `@tool`s, as functions or names, and with `files` the file tools.

    Each call is a step of the workflow, with the tool's queue, retries, timeout and approval.
    """
    for each in tools:
        if not (isinstance(each, str) or (is_tool(each) and not tool_of(each).is_workflow)):
            raise UserError(
                "toolset() takes functions that have @stepwell.tool above them, or their names, "
                f"not {each!r}. Give any other function to the agent itself."
            )
    return _Toolset(tools, files)


class _Toolset(AbstractToolset[Any]):
    def __init__(self, tools: tuple[Callable[..., Any] | str, ...], files: bool) -> None:
        self._tools = tools
        self._files = files

    @property
    def id(self) -> None:
        return None

    @property
    def label(self) -> str:
        return "Stepwell's toolset"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        registry = _instance(ctx).registry
        names = [
            each if isinstance(each, str) else registry.declaration(each).name
            for each in self._tools
        ]
        if self._files:
            names += (each.name for each in registry.offered if each.name in RESERVED_NAMES)
        return {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.schema,
                    strict=False,
                ),
                max_retries=ctx.max_retries,
                args_validator=_AN_OBJECT,
            )
            for tool in map(registry.get, names)
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        instance = _instance(ctx)
        if told := approvals.earlier_rejection(ctx):
            raise ToolFailed(told)
        if isinstance(parsed := parse_arguments(tool_args), str):
            raise ToolFailed(
                f"{Code.TOOL_INVALID_ARGUMENTS}: The arguments cannot be used: {parsed}."
            )
        arguments = decode_json_text(parsed, instance.registry.get(name).schema)
        ending = await instance.ask((name, summary(arguments)), CallTool(arguments, True))
        if (error := ending.get("error")) is None:
            return copy.deepcopy(ending.get("result"))
        if error["code"] == Code.APPROVAL_REJECTED:
            raise ToolFailed(approvals.declined(error["message"]))
        raise ToolFailed(f"{error['code']}: {error['message']}")


def _instance(ctx: RunContext[Any]) -> Instance:
    if (instance := running_instance()) is None:
        raise UserError(
            "stepwell.pydantic_ai.toolset() makes each call a step, so its agent must run in a "
            "workflow's body. If another agent's tool runs it, give that tool durable=False."
        )
    if StepwellDurability.from_run_context(ctx) is None:
        raise UserError(
            "An agent with stepwell.pydantic_ai.toolset() also needs "
            "capabilities=[StepwellDurability()], or a replay would ask its model again."
        )
    return instance
