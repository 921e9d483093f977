"""pydantic-ai's own suite for durable engines, on the real writer, sessions and plans."""

import itertools
from dataclasses import dataclass, replace

import anyio.to_thread
import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.messages import CustomEvent
from pydantic_ai.models.test import TestModel

from stepwell import Retry, current_context, workflow
from stepwell.pydantic_ai import StepwellDurability
from stepwell.testing.engine import Engine
from stepwell.testing.stand_ins import StandIns, Toolkit
from stepwell_store.protocol.messages import (
    DEFAULT_QUEUE,
    HandBack,
    Query,
    Submission,
    Submit,
    WriteEvent,
)
from stepwell_store.read import runs
from stepwell_worker.tools.declaration import tool_of


@dataclass(kw_only=True)
class Progress(CustomEvent):
    pass


class Recording(Engine):
    """Keeps what its writer is sent, so that another store can be brought to any point of it."""

    def __init__(self, declared):
        super().__init__(Toolkit(StandIns(declared, (), {}), ()))
        self.declared, self.sent = declared, []

    def call(self, inbox, body, *give_up):
        if not isinstance(body, Query):
            self.sent.append(body)
        return super().call(inbox, body, *give_up)

    def steps(self):
        return [each for each in self.sent if isinstance(each, WriteEvent) and each.outcome]


class Stepwell:
    name = "Stepwell"

    def __init__(self):
        self._stores, self._numbers, self._raised = {}, itertools.count(), None

    def durability(self):
        return StepwellDurability()

    async def run(self, agent, prompt):
        @workflow
        async def ask(wf):
            try:
                return (await agent.run(prompt)).output
            except Exception as error:
                self._raised = error
                raise

        store = Recording(tool_of(ask))
        store.command(Submit([Submission("run_1", {"workflow": "ask"})]))
        return await anyio.to_thread.run_sync(self._finish, store)

    async def recover(self, run, *, after=None):
        """In a new store and a new worker, as if the first had stopped after that step."""
        first = self._stores[run.id]
        store, last = Recording(first.declared), first.steps()[:after][-1]
        for body in itertools.takewhile(lambda each: each is not last, first.sent):
            store.call("writes", body)
        store.command(replace(last, then=HandBack(DEFAULT_QUEUE), waits=None))
        return await anyio.to_thread.run_sync(self._finish, store)

    def _finish(self, store):
        with store.working() as executor:
            while store.work(executor):
                pass
        assert store.run_ids, "No worker took the run."
        ended = store.read(runs.get, "run_1")
        assert ended["status"] in ("completed", "failed")
        run = EngineRun(str(next(self._numbers)), ended["output"])
        if ended["status"] == "failed":
            run.output = self._raised or AssertionError(ended["error"])
        for outcome in (each.outcome for each in store.steps()):
            unit = outcome.tool_name.partition("__")[2]
            (run.failed if outcome.error else run.units).append(unit)
        self._stores[run.id] = store
        return run


class TestStepwell(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self):
        return Stepwell()

    async def test_parallel_calls_that_emit_to_a_handler_recover_from_every_step(self, engine):
        async def handler(ctx, events):
            async for _ in events:
                pass

        async def work(ctx: RunContext) -> str:
            await ctx.emit(Progress())
            if ctx.tool_name == "b" and current_context().attempt == 1:
                raise Retry(0)  # The handler gets this attempt's event too, but not on a replay.
            return ctx.tool_name

        durability = StepwellDurability(event_stream_handler=handler)
        agent = Agent(TestModel(), name="a", capabilities=[durability])
        for name in "abc":
            agent.tool(name=name)(work)
        run = await engine.run(agent, "go")
        assert run.output == '{"a":"a","b":"b","c":"c"}'
        for kept in range(1, len(run.units)):
            recovered = await engine.recover(run, after=kept)
            assert (recovered.output, recovered.units[:kept]) == (run.output, run.units[:kept])
