"""Stopping on request."""

import functools
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import refusal
from tests.support.deployment import SAMPLE_TOOLS
from tests.support.patched import Patched
from tests.support.steps import call, write
from tests.support.waiting import wait_for

# Longer than any test waits, so a run goes on only if its claim was handed back.
SHELLING = """
@tool
def shell_out(ctx: Context, probe: str) -> None:
    import subprocess
    if ctx.attempt == 1:
        program = "import time; open('begun', 'w'); time.sleep(60)"
        subprocess.run([sys.executable, "-c", program], cwd=probe, check=True)
"""
LONG_LEASE = "[runs]\nlease_seconds = 300\n"


@pytest.fixture
def deploy(deploy):
    """A fork cannot show the interpreter's exit, so a process that is to be stopped starts cold."""
    return functools.partial(deploy, cold={"serve", "worker"})


@pytest.mark.parametrize(
    ("number", "group"), [(signal.SIGTERM, False), (signal.SIGINT, True)], ids=["TERM", "Ctrl-C"]
)
def test_a_step_in_flight_finishes_and_the_rest_waits(deploy, broker, probe, number, group):
    deployment = deploy(broker, settings=LONG_LEASE, concurrency=2).start()
    api, role = deployment.api, deployment.worker_role
    run = api.submit(probe.step("slow", seconds=1.5), probe.step("next"))
    probe.wait_for("slow")

    deployment.processes[role].signal(number, group=group)
    assert deployment.processes[role].wait() == 0
    assert "Traceback" not in deployment.log(role)
    assert probe.labels() == ["slow"]

    deployment.start(role)
    api.completed(run)
    assert probe.labels() == ["slow", "next"]
    assert api.workspace(run).history() == [("slow.txt", 1), ("next.txt", 1)]
    assert "step.retried" not in api.event_types(run)


def test_a_stuck_tool_is_left_behind_after_the_grace_time(deploy, broker, probe):
    flags = ["--grace", "0.5"]
    deployment = deploy(broker, settings=LONG_LEASE, concurrency=2, worker_flags=flags).start()
    api, role = deployment.api, deployment.worker_role
    run = api.submit(probe.step("stuck", hold=True))
    probe.wait_for("stuck")

    assert deployment.stop(role) == 0
    probe.wait_until_idle()

    probe.release()
    deployment.start(role)
    api.completed(run)
    assert api.workspace(run).history() == [("stuck.txt", 1)]


def test_a_writer_that_is_stopped_with_its_worker_commits_the_step(deploy, redis_server, probe):
    cold = {"writer", "worker"}
    deployment = deploy(redis_server.url, settings=LONG_LEASE, concurrency=1, cold=cold).start()
    api, (writer, _, worker) = deployment.api, deployment.processes.values()
    run = api.submit(probe.step("held", hold=True), probe.step("next"))
    probe.wait_for("held")
    waiting = api.submit(probe.step("waiting"))

    writer.signal(signal.SIGTERM)
    worker.signal(signal.SIGTERM)
    wait_for(lambda: "The writer is stopping" in api.get("/health").text, "/health to say so")
    assert refusal(api.post("/v1/runs", {"script": [call("echo")]})) == (503, "store.unavailable")
    probe.release()
    assert (worker.wait(), writer.wait()) == (0, 0)
    assert api.workspace(run).history() == [("held.txt", 1)]
    assert "writer.left_claims" not in writer.log

    deployment.start("writer", "worker")
    api.completed(run)
    api.completed(waiting)
    assert sorted(probe.labels()) == ["held", "next", "waiting"]


def test_a_stopping_writer_gives_out_no_run(deploy, redis_server, probe):
    deployment = deploy(redis_server.url, settings=LONG_LEASE, concurrency=1, cold=False).start()
    api, writer = deployment.api, deployment.processes["writer"]
    run = api.submit(probe.step("held", hold=True), probe.step("next"))
    probe.wait_for("held")
    waiting = api.submit(probe.step("waiting"))

    writer.signal(signal.SIGTERM)
    wait_for(lambda: api.health() == 503, "the writer to begin stopping")
    probe.release()
    assert writer.wait() == 0
    assert [api.current(each)["status"] for each in (run, waiting)] == ["completed", "queued"]


@pytest.mark.parametrize(
    ("grace", "worker_stops"),
    [(0, True), (300, True), (300, False)],
    ids=["the grace time", "a second signal", "a worker that stays up"],
)
def test_a_writers_wait_for_a_stuck_step_is_ended(deploy, redis_server, probe, grace, worker_stops):
    deployment = deploy(redis_server.url, settings=LONG_LEASE, cold=False)
    writer = deployment.launch("writer", "--grace", grace)
    api = deployment.start("api", "worker").api
    run = api.submit(probe.step("stuck", hold=True))
    probe.wait_for("stuck")

    if worker_stops:
        deployment.processes["worker"].signal(signal.SIGTERM)
    if grace and worker_stops:
        writer.signal(signal.SIGTERM)
        wait_for(lambda: api.health() == 503, "the writer to begin stopping")
    writer.signal(signal.SIGTERM)
    assert writer.wait(20) == 0
    assert "writer.left_claims" in writer.log

    probe.release()
    deployment.start("writer")
    api.completed(run)
    assert probe.labels() == ["stuck"]


def test_ctrl_c_that_also_ends_a_tools_child_fails_no_run(deploy, broker, probe):
    deployment = deploy(broker, files={"tools.py": SAMPLE_TOOLS.read_text() + SHELLING}).start()
    run = deployment.api.submit(probe.call("shell_out"))
    wait_for((probe.folder / "begun").exists, "the tool's child to start")
    worker = deployment.processes[deployment.worker_role]
    worker.signal(signal.SIGINT, group=True)
    assert worker.wait() == 0
    deployment.start(deployment.worker_role).api.completed(run)
    retried = deployment.api.payloads(run, "step.retried")
    assert [each["error"]["code"] for each in retried] == ["step.interrupted"]


def test_everything_is_there_after_a_stop_and_a_start(deploy, broker):
    deployment = deploy(broker, concurrency=1, cold={"serve", "writer", "api", "worker"}).start()
    api = deployment.api
    script, fields = [write("a.txt", "kept")], {"threadId": api.thread(), "idempotencyKey": "k"}
    run = api.run(*script, **fields)
    before = api.events(run), api.workspace(run).whole()

    for role in deployment.roles:  # the writer first: the others must not wait for it
        assert deployment.stop(role) == 0
        assert "Traceback" not in deployment.log(role)
    deployment.start()

    assert (api.events(run), api.workspace(run).whole()) == before
    assert api.submit(*script, **fields) == run
    later = api.run(*script, threadId=run["threadId"])
    assert later["output"]["files"][0]["version"] == 2
    assert api.events(later)[0]["position"] > before[0][-1]["position"]


def test_a_request_that_the_shutdown_cuts_off_may_be_repeated(tmp_path):
    patch = """
import pathlib
from stepwell_worker.bus.caller import Caller
start = Caller.start
def lose(self, inbox, body, *rest, **more):
    if body.kind != "create_thread":
        return start(self, inbox, body, *rest, **more)
    pathlib.Path("lost").touch()
Caller.start = lose
"""
    with Patched(tmp_path, None, patch) as stack, ThreadPoolExecutor() as pool:
        response = pool.submit(stack.start().api.post, "/v1/threads", {})
        wait_for((tmp_path / "lost").exists, "the command to be lost")
        assert stack.stop("serve") == 0
        assert refusal(response.result()) == (503, "store.unavailable")
        assert "Traceback" not in stack.log("serve")
