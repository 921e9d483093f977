import asyncio
import sys
from pathlib import Path

import pytest
from fastmcp.client.transports import StdioTransport
from pydantic import BaseModel
from pydantic_ai import ModelRetry, RunContext, UsageLimits
from pydantic_ai.exceptions import UsageLimitExceeded
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.toolsets import DynamicToolset, FunctionToolset

from stepwell import StepwellError, current_context, tool, workflow
from stepwell.pydantic_ai import StepwellDurability, toolset
from stepwell.testing import as_current, context, start
from tests.agents.scripted import Script, asking


def test_outside_a_workflow_an_agent_works_as_usual():
    script = Script([("double", {"n": 2})])

    def double(n: int) -> int:
        return 2 * n

    assert script.agent(tools=[double]).run_sync("go").output == "done"
    assert script.told == [4]


def test_agents_under_gather_with_parallel_calls_replay_to_the_same_messages(engine):
    script, calls = Script([("note", {"n": n}) for n in (1, 1, 2)], [("note", {"n": 3})]), []
    agent, seen = script.agent(), []

    @agent.instructions
    def style() -> str:
        return "Be brief."

    @agent.tool
    def note(ctx: RunContext, n: int) -> str:
        step = current_context()
        calls.append(step.step_id)
        step.artifacts.write(f"{ctx.prompt}/{step.step_id}", str(n))
        return step.step_id

    @workflow
    async def ask(wf):
        results = await asyncio.gather(*map(agent.run, ("x", "x", "y")))
        parts = [[m.parts for m in each.all_messages()] for each in results]
        seen.append([[getattr(p, "content", None) for m in each for p in m] for each in parts])
        seen.append([(each.run_id, each.conversation_id, each.usage) for each in results])
        await wf.sleep(0.01)

    engine.start(ask)
    run = engine.submit(ask)
    engine.output(run)
    assert seen[:2] == seen[2:]
    assert (script.requests, len(calls), len(engine.files(run))) == (9, 12, 12)


def test_an_output_type_and_retries_reach_the_agent():
    class Total(BaseModel):
        euros: int

    turns = [("add", {"n": "many"})], [("add", {"n": 0})], [("add", {"n": 2})]
    script = Script(*turns, [("final_result", {"euros": 1})], [("final_result", {"euros": 2})])
    agent = script.agent(output_type=Total, retries=2)

    @agent.tool_plain
    async def add(n: int) -> int:
        if not n:
            raise ModelRetry("Not zero.")
        return n

    @agent.output_validator
    def is_even(total: Total) -> Total:
        if total.euros % 2:
            raise ModelRetry("Odd.")
        return total

    assert start(asking(agent)).result() == {"euros": 2}
    assert script.requests == 5


def test_a_tool_that_raises_fails_the_run_and_a_resume_repeats_only_it(engine):
    script, calls = Script([("send", {"to": "a"}), ("send", {"to": "b"})]), []

    def send(to: str) -> None:
        calls.append(to)
        if calls == ["a", "b"]:
            raise OSError("No route")

    ask = asking(script.agent(tools=[send]))
    client = engine.start(ask)
    run = engine.submit(ask)
    error = engine.error(run)
    assert (error.code, error.message) == ("tool.failed", "OSError: No route")
    client.runs.resume(run.id)
    assert (engine.output(run), calls, script.requests) == ("done", ["a", "b", "b"], 2)


@pytest.mark.parametrize(("durable", "steps"), [(False, 5), (None, 3)])
def test_a_subagent_counts_towards_usage_and_its_limits_also_on_a_replay(engine, durable, steps):
    inner, outer, seen = Script([("look", {})]), Script([("delegate", {})]), []
    sub, agent = inner.agent("sub"), outer.agent()
    sub.tool_plain(name="look")(lambda: "seen")

    @agent.tool(durable=durable)
    async def delegate(ctx: RunContext) -> str:
        return (await sub.run("look", usage=ctx.usage)).output

    @workflow
    async def ask(wf):
        seen.append(usage := (await agent.run("go")).usage)
        await wf.sleep(0.01)
        return usage.input_tokens

    engine.start(ask)
    run = engine.submit(ask)
    assert engine.output(run) == engine.ended(run).usage.input_tokens
    assert seen[0] == seen[1]
    assert (seen[1].requests, inner.requests, outer.requests) == (4, 2, 2)
    assert len(engine.events(run, "tool.result")) == steps

    @workflow
    async def limited(wf):
        with pytest.raises(UsageLimitExceeded):
            await agent.run("go", usage_limits=UsageLimits(request_limit=3))

    start(limited).result()


def test_an_mcp_server_on_stdio_is_not_asked_again_by_a_replay(engine, tmp_path):
    log = tmp_path / "calls"
    command = [str(Path(__file__).with_name("mcp_server.py")), str(log)]
    server = MCPToolset(StdioTransport(sys.executable, command, keep_alive=False), id="shop")
    script = Script([("stock", {"item": "tea"}), ("pause", {})])
    agent = script.agent(toolsets=[server])

    @agent.tool_plain(durable=False)
    async def pause() -> None:
        await asyncio.sleep(0.01)

    engine.start(ask := asking(agent))
    assert engine.output(engine.submit(ask)) == "done"
    assert (script.told, log.read_text()) == ([3, None], "tea\n")


@pytest.mark.parametrize("per_run_step", [True, False])
def test_a_dynamic_toolset_is_opened_and_closed_inside_steps(per_run_step):
    script, marks = Script([("ping", {})]), []

    class Connected(FunctionToolset):
        async def __aenter__(self):
            marks.append(current_context().step_id)
            return self

        async def __aexit__(self, *_):
            marks.append(current_context().step_id)

    def ping() -> str:
        return "pong"

    dynamic = DynamicToolset(lambda _: Connected([ping]), id="d", per_run_step=per_run_step)
    assert start(asking(script.agent(toolsets=[dynamic]))).result() == "done"
    assert script.told == ["pong"]
    assert marks and marks[::2] == marks[1::2]


def test_what_is_stored_for_a_turn_does_not_grow_with_the_history(engine):
    script = Script(*([("page", {"n": n})] for n in range(20)))

    def page(n: int) -> str:
        return f"{n:04}" * 50

    engine.start(ask := asking(script.agent(tools=[page])))
    engine.output(run := engine.submit(ask))
    sizes = [len(str(each.payload)) for each in engine.client.runs.events(run.id, follow=False)]
    assert sum(sizes[len(sizes) // 2 :]) < 1.1 * sum(sizes[: len(sizes) // 2])


def test_a_deploy_may_change_instructions_but_not_the_prompt(engine):
    script = Script()

    def deploy(prompt, instructions):
        @workflow
        async def ask(wf):
            await script.agent(instructions=instructions).run(prompt)
            await wf.receive("go")

        return engine.start(ask)

    deploy("one", "old")
    engine.waiting(run := engine.submit("ask"), "signal")
    deploy("two", "old").runs.signal(run.id, "go")
    assert engine.error(run).code == "workflow.diverged"
    deploy("one", "new").runs.resume(run.id)
    assert (engine.ended(run).status, script.requests) == ("completed", 1)


def test_the_toolset_runs_stepwells_steps_and_tells_the_model_their_errors(engine):
    @tool(retries=1, queue="slow")
    def flaky(items: list[int]) -> int:
        return sum(items) // (current_context().attempt - 1)

    script = Script(
        [("flaky", {"items": "[1, 2]"}), ("flaky", {"item": 1}), ("read_file", {"path": "none"})]
    )
    ask = asking(script.agent(toolsets=[toolset(flaky)]))
    engine.start(ask, flaky, settings='[artifacts]\naccess = "read-only"')
    assert engine.output(engine.submit(ask)) == "done"
    assert script.offered == ["flaky", "list_files", "read_file"]
    assert script.told[0] == 3
    codes = [each.partition(":")[0] for each in script.told[1:]]
    assert codes == ["tool.invalid_arguments", "artifact.not_found"]


def test_a_misused_toolset_is_named_before_any_request():
    script = Script()
    with pytest.raises(RuntimeError, match=r"@stepwell\.tool"):
        toolset(print)
    with pytest.raises(RuntimeError, match="in a workflow's body"):
        script.agent(toolsets=[toolset()]).run_sync("go")
    with pytest.raises(StepwellError, match="no tool 'mispelt'"):
        start(asking(script.agent(toolsets=[toolset("mispelt")]))).result()
    with pytest.raises(StepwellError, match="cannot be added at runtime"):
        start(asking(script.agent(), toolsets=[FunctionToolset([repr])])).result()
    with pytest.raises(RuntimeError, match="retries must be"):
        StepwellDurability(retries=-1)
    assert script.requests == 0


def test_the_current_context_is_the_steps_own_in_every_kind_of_step(engine):
    def here():
        return current_context().step_id

    @tool
    def plain() -> str:
        return here()

    @tool
    async def in_a_task() -> str:
        return await asyncio.create_task(asyncio.to_thread(here))

    @workflow
    async def every(wf):
        with pytest.raises(RuntimeError, match="only inside a step"):
            here()
        found = [await wf.call(plain), await wf.call(in_a_task)]
        return [*found, await wf.step("def", here), await wf.step("async", in_a_task)]

    engine.start(every, plain, in_a_task)
    run = engine.submit(every)
    assert engine.output(run) == [f"{run.id}:{n}" for n in (1, 2, 3, 4)]
    assert start(every).result() == [f"run_test:{n}" for n in (1, 2, 3, 4)]
    with as_current(context(run_id="r")):
        assert plain() == "r:1"


def test_a_reply_with_an_integer_of_over_64_bits_is_recorded():
    def halve(number: int) -> str:
        return str(number // 2)

    script = Script([("halve", {"number": 2**70})])
    assert start(asking(script.agent(tools=[halve]))).result() == "done"
    assert script.told == [str(2**69)]
