"""Rates, concurrency and timeouts under real processes."""

import pytest

import stepwell
from tests.support.api import body
from tests.support.deployment import Deployment
from tests.support.steps import call
from tests.support.waiting import wait_for

TOOLS = """
import os, time
from pathlib import Path
from stepwell import Context, Workflow, tool, workflow

def note(name, text):
    with (Path(__file__).parent.parent / name).open("a") as log:
        log.write(f"{text}\\n")

@tool(rate="5/s")
def paced() -> None:
    note("paced", time.monotonic())

@tool(concurrency=2)
def scarce(ctx: Context) -> None:
    note("scarce", f"{ctx.run_id} {os.getpgrp()}")
    while not ctx.cancelled:
        time.sleep(0.02)
    note("stopped", ctx.run_id)

@tool(rate="1/h", approval="call")
async def rare() -> str:
    return "done"

@workflow
async def listen(wf: Workflow):
    return await wf.receive("go")

@workflow
async def family(wf: Workflow):
    return await wf.map(listen, [{}] * 3, limit=2)

@workflow
async def hurried(wf: Workflow):
    for _ in range(4):
        await wf.call(paced)
        await wf.sleep(0)
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory, redis_server):
    options = {"files": {"tools.py": TOOLS}, "settings": "runs.lease_seconds = 2", "workers": 3}
    with Deployment(tmp_path_factory.mktemp("rates"), redis_server.url, **options) as stack:
        yield stack.start()


def notes(stack, name):
    path = stack.folder / name
    return path.read_text().splitlines() if path.exists() else []


def test_a_rate_holds_over_three_workers_and_a_restart_of_the_writer(stack):
    api = stack.api
    runs = api.submit_batch([{"script": [call("paced")]}] * 14 + [{"workflow": "hurried"}])
    wait_for(lambda: len(notes(stack, "paced")) >= 8, "the second burst")
    stack.restart("writer")
    for run in runs:
        api.completed(run)
        assert "step.retried" not in api.event_types(run)
    times = sorted(map(float, notes(stack, "paced")))
    assert len(times) == 18
    assert min(times[n + 5] - times[n] for n in range(13)) >= 1


def test_concurrency_holds_and_a_killed_worker_s_share_comes_back(stack):
    api = stack.api
    runs = api.submit_batch([{"script": [call("scarce")]}] * 5)

    def is_full(starts):
        executing = stack.query("SELECT count(*) FROM runs WHERE executing")[0][0]
        assert executing <= 2
        waiting = stack.query("SELECT count(*) FROM runs WHERE waiting_for = 'limit'")[0][0]
        return (executing, waiting, len(notes(stack, "scarce"))) == (2, 3, starts)

    wait_for(lambda: is_full(2), "two calls to execute and three to wait")
    groups = [int(line.split()[1]) for line in notes(stack, "scarce")]
    victim = next(role for role, each in stack.processes.items() if each.pid == groups[0])
    stack.kill(victim)
    wait_for(lambda: is_full(2 + groups.count(groups[0])), "the lost share to be used again")
    for run in runs:
        api.cancel(run)
    stack.start(victim)


def test_asking_for_approval_uses_up_no_rate(stack):
    api = stack.api
    runs = [api.submit(call("rare")) for _ in range(2)]
    for run in runs:
        (asked,) = api.wait_for_event(run, "approval.requested")
        body(api.post(f"/v1/approvals/{asked['approvalId']}", {"decision": "approve"}))
        if run is runs[0]:
            assert api.completed(run)["output"] == "done"
    wait_for(lambda: (api.current(run)["waitingFor"] or {}).get("type") == "limit", "the wait")


@pytest.mark.parametrize("changed", ["100/s", None], ids=["raised", "removed"])
def test_calls_that_wait_get_a_changed_limit(tmp_path, changed):
    def serve(rate):
        return stepwell.local(tmp_path, tools=[stepwell.tool(name="rare", rate=rate)(lambda: 1)])

    with serve("1/h") as client:
        client.runs.wait(client.runs.create(script=[call("rare")]).id)
        run = client.runs.create(script=[call("rare")])
        wait_for(lambda: client.runs.get(run.id).waiting_for, "the call to wait")
    with serve(changed) as client:
        wait_for(lambda: client.runs.get(run.id).status == "completed", "the call to go on")


def test_a_timeout_tells_a_tool_in_flight_to_stop(stack):
    run = stack.api.failure(call("scarce"), timeoutSeconds=1)
    assert run["error"]["code"] == "run.timed_out"
    wait_for(lambda: run["runId"] in notes(stack, "stopped"), "the tool to stop")


def test_a_timeout_ends_waits_and_children_and_a_resume_takes_them_up(stack):
    api = stack.api
    (run,) = api.submit_batch([{"workflow": "family", "timeoutSeconds": 2}])
    assert api.wait(run)["error"]["code"] == "run.timed_out"
    children = [{"runId": each["childId"]} for each in api.payloads(run, "child.started")]
    assert [api.current(child)["error"]["code"] for child in children] == ["run.timed_out"] * 3
    assert api.resume(run).is_success
    assert all("run.resumed" in api.event_types(child) for child in children)
    assert api.wait(run)["error"]["code"] == "run.timed_out"
    assert len(api.payloads(run, "run.failed")) == 2


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("tools.py", 'from stepwell import tool\n\n@tool(rate="5/sec")\ndef f(): ...\n', "line 3"),
        ("stepwell.toml", '[model]\nname = "any"\nrate = "5/sec"\n', "model.rate"),
    ],
    ids=["tool", "model"],
)
def test_a_malformed_rate_stops_start_up_and_says_where_it_is(deploy, name, text, place):
    process = deploy(files={name: text}).launch("serve")
    assert process.wait() != 0
    assert name in process.log and place in process.log
    assert 'such as "5/s"' in process.log
