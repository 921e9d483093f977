"""pydantic-ai's own suite for durable engines, on the real writer, sessions and plans."""

import itertools
from dataclasses import replace

import anyio.to_thread
import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from stepwell import workflow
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
