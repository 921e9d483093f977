"""Async tools on their shared event loop, and steps whose claim ends under them."""

import asyncio
import sys
import threading
import time
from contextlib import suppress

import anyio
import pytest

import stepwell
from stepwell_store.protocol.messages import Complete, WriteEvent
from stepwell_worker.process import fibers
from stepwell_worker.steps import execution
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.session import Session
from tests.support.steps import call
from tests.support.waiting import PATIENCE, wait_for


def output(client, name):
    return client.runs.wait(client.runs.create([call(name)]).id, PATIENCE).result()


def retried(client, run):
    events = client.runs.events(run.id, follow=False)
    return [event.payload["error"] for event in events if event.type == "step.retried"]


class Blocker:
    def __init__(self):
        self.began, self.released = threading.Event(), threading.Event()

    async def block(self):
        self.began.set()
        self.released.wait(PATIENCE)

    def start(self, client):
        client.runs.create([call("block")])
        assert self.began.wait(PATIENCE)


@pytest.fixture
def blocker():
    blocker = Blocker()
    yield blocker
    blocker.released.set()


@pytest.fixture
def limited():
    """A tool that contends for a semaphore, which binds that to the running loop."""
    semaphore = asyncio.Semaphore(1)

    async def take_turn():
        async with semaphore:
            await asyncio.sleep(0)

    async def limited(ctx):
        limited.attempts.append(ctx.attempt)
        await asyncio.gather(take_turn(), take_turn())
        return "done"

    limited.attempts = []
    return limited


def test_a_blocked_loop_is_named_and_a_semaphore_outlives_it(
    tmp_path, monkeypatch, caplog, blocker, limited
):
    with stepwell.local(tmp_path, tools=[blocker.block, limited]) as client:
        assert output(client, "limited") == "done"
        blocker.start(client)
        monkeypatch.setattr(execution, "BLOCKED_SECONDS", 0.2)
        run = client.runs.create([call("limited")])
        error = wait_for(lambda: retried(client, run), "the step to be handed back")[0]
        assert error["code"] == "step.loop_blocked"
        assert f"Blocker.block ({__file__}, line " in error["message"]
        assert "step.loop_blocked" in caplog.messages

        blocker.released.set()
        assert client.runs.wait(run.id, PATIENCE).result() == "done"
        assert limited.attempts == [1, len(retried(client, run)) + 1]


def test_a_loop_that_a_timed_out_tool_never_lets_go_of_is_replaced(tmp_path, monkeypatch, blocker):
    @stepwell.tool(timeout=0.1)
    async def hangs():
        await asyncio.create_task(blocker.block())

    async def prompt():
        return "done"

    with stepwell.local(tmp_path, tools=[hangs, prompt]) as client:
        with pytest.raises(stepwell.StepwellError, match=r"tool\.timeout"):
            output(client, "hangs")
        monkeypatch.setattr(execution, "BLOCKED_SECONDS", 0.5)
        assert client.runs.wait(client.runs.create([call("prompt")]).id, PATIENCE / 2).result()


def test_a_semaphore_outlives_a_local_stepwell(tmp_path, limited):
    for _ in range(2):
        with stepwell.local(tmp_path, tools=[limited]) as client:
            assert output(client, "limited") == "done"


def test_a_timeout_counts_from_the_tools_start(tmp_path, blocker):
    @stepwell.tool(timeout=1)
    async def prompt():
        return "done"

    with stepwell.local(tmp_path, tools=[blocker.block, prompt]) as client:
        blocker.start(client)
        run = client.runs.create([call("prompt")])
        assert any(event.type == "tool.call" for event in client.runs.events(run.id))
        time.sleep(1.5)
        blocker.released.set()
        assert client.runs.wait(run.id, PATIENCE).result() == "done"


def test_an_exit_in_a_tools_own_task_fails_only_its_step(tmp_path, limited):
    async def leave():
        sys.exit(3)

    async def quits():
        await asyncio.create_task(leave())

    with stepwell.local(tmp_path, tools=[quits, limited]) as client:
        assert output(client, "limited") == "done"
        with pytest.raises(stepwell.StepwellError, match="SystemExit: 3"):
            output(client, "quits")
        assert output(client, "limited") == "done"


def test_anyio_can_cancel_tasks_on_the_loop(tmp_path):
    async def impatient():
        with anyio.move_on_after(0.01) as scope:
            async with anyio.create_task_group() as group:
                group.start_soon(anyio.sleep_forever)
        return scope.cancelled_caught

    with stepwell.local(tmp_path, tools=[impatient]) as client:
        assert output(client, "impatient") is True


@pytest.fixture
def let_go(monkeypatch):
    """Set once a session is over."""
    event, run = threading.Event(), Session.run

    def watched(session):
        try:
            run(session)
        finally:
            event.set()

    monkeypatch.setattr(Session, "run", watched)
    return event


def test_a_receipt_that_a_renewal_overtakes_is_no_interruption(
    tmp_path, monkeypatch, caplog, let_go
):
    send = HeldClaim.send

    def slow_to_hear(claim, inbox, body):
        answer = send(claim, inbox, body)
        if isinstance(body, WriteEvent) and isinstance(body.then, Complete):
            with suppress(fibers.Interrupted):
                fibers.wait(fibers.new_queue(), claim.void)
        return answer

    monkeypatch.setattr(HeldClaim, "send", slow_to_hear)
    with stepwell.local(tmp_path) as client:
        assert output(client, "list_files")["total"] == 0
        assert let_go.wait(PATIENCE)
    assert "step.interrupted" not in caplog.messages


@pytest.mark.parametrize("is_cancelled", [True, False])
def test_a_shutdown_is_an_interruption_and_a_cancel_is_not(
    tmp_path, caplog, blocker, let_go, is_cancelled
):
    def block():
        asyncio.run(blocker.block())

    with stepwell.local(tmp_path, tools=[block], grace=0) as client:
        blocker.start(client)
        if is_cancelled:
            client.runs.cancel(next(iter(client.runs.list())).id)
            assert let_go.wait(PATIENCE)
    assert caplog.messages.count("step.interrupted") == (0 if is_cancelled else 1)
