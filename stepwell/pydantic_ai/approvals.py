"""Asking a person about an agent's call, and keeping the agent from asking again and again."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext, ToolApproved, ToolDenied, ToolReturn
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart, is_multi_modal_content

from stepwell.pydantic_ai import events
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.plans.model import result_text
from stepwell_worker.plans.model.progress import DECLINED_TURNS
from stepwell_worker.plans.workflow.asks import Approve, summary
from stepwell_worker.plans.workflow.instance import Instance

CHANGED = "approvedArguments"


def declined(reason: str) -> str:
    """What the model is told."""
    return result_text.whole({"error": {"code": Code.APPROVAL_REJECTED, "message": reason}})


async def ask(
    instance: Instance, agent: str, ctx: RunContext[Any], call: ToolCallPart
) -> ToolApproved | ToolDenied:
    if told := earlier_rejection(ctx, call):
        return ToolDenied(told)
    sent = events.arguments(call)
    arguments = sent if isinstance(sent, dict) else {"arguments": sent}
    key = f"{agent}__approval:{call.tool_name}", summary(arguments)
    ending = await instance.ask(key, Approve(arguments))
    if (error := ending.get("error")) is None:
        approved = ending["result"]
        return ToolApproved(override_args=None if approved == arguments else approved)
    if error["code"] != Code.APPROVAL_REJECTED:
        raise StepwellError(error["code"], error["message"])
    return ToolDenied(declined(error["message"]))


def with_changes(result: Any, arguments: Any) -> Any:
    """The library leaves a changed call as the model sent it, so the result has to tell."""
    if isinstance(result, ToolReturn):
        return replace(result, return_value=with_changes(result.return_value, arguments))
    items = result if isinstance(result, list | tuple) else [result]
    if any(map(is_multi_modal_content, items)):  # A model is shown no file that lies deeper.
        return [{CHANGED: arguments}, *items]
    return {CHANGED: arguments, "result": result}


def present_call(ctx: RunContext[Any]) -> ToolCallPart | None:
    """The one that a tool's `ctx` is for, as the model sent it."""
    replies = (each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
    calls = reply.tool_calls if (reply := next(replies, None)) else ()
    return next((each for each in calls if each.tool_call_id == ctx.tool_call_id), None)


def earlier_rejection(ctx: RunContext[Any], call: ToolCallPart | None = None) -> str | None:
    """What the model was told of an equal call, unless some call has succeeded since."""
    for _, earlier, answer in _answered(ctx):
        if answer.outcome == "success":
            break
        if earlier and _is_rejection(answer) and (call := call or present_call(ctx)):
            is_same_tool = earlier.tool_name == call.tool_name
            if is_same_tool and events.arguments(earlier) == events.arguments(call):
                return str(answer.content)
    return None


def check_count(ctx: RunContext[Any]) -> None:
    """Before a request. The count can have grown only if the last turn had a rejection."""
    turns = set[int]()
    for turn, _, answer in _answered(ctx):
        if turn and not turns:
            return
        if _is_rejection(answer):
            turns.add(turn)
    if len(turns) >= DECLINED_TURNS:
        message = f"The agent's calls were declined in {DECLINED_TURNS} turns, so it was stopped."
        raise StepwellError(Code.APPROVAL_REJECTED, message)


def _answered(ctx: RunContext[Any]) -> Iterator[tuple[int, ToolCallPart | None, ToolReturnPart]]:
    """This run's answers, the latest first: how many turns ago, the call and the answer."""
    turn, answers = 0, list[ToolReturnPart]()
    for message in reversed(ctx.messages):
        if not isinstance(message, ModelResponse):
            answers += (each for each in message.parts[::-1] if isinstance(each, ToolReturnPart))
        elif message.run_id != ctx.run_id:
            return
        elif answers:
            calls = {each.tool_call_id: each for each in message.tool_calls}
            yield from ((turn, calls.get(each.tool_call_id), each) for each in answers)
            turn, answers = turn + 1, []


def _is_rejection(answer: ToolReturnPart) -> bool:
    return answer.outcome != "success" and str(answer.content).startswith(declined(""))
