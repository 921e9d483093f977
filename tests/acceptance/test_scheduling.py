"""Which run gets a worker: priorities, queues, pools and concurrency."""

import pytest

from tests.support.api import pick
from tests.support.deployment import Deployment
from tests.support.steps import call


@pytest.fixture(scope="module")
def one_slot(tmp_path_factory, broker):
    with Deployment(tmp_path_factory.mktemp("one-slot"), broker, concurrency=1) as deployment:
        yield deployment.start()


def test_a_free_slot_takes_the_most_urgent_and_then_the_oldest_run(one_slot, probe):
    api = one_slot.api
    api.submit(probe.step("blocker", hold=True))
    probe.wait_for("blocker")
    waiting = [f"{priority}-{n}" for n in range(8) for priority in ("low", "normal", "high")]
    runs = [api.submit(probe.step(label), priority=label.split("-")[0]) for label in waiting]

    probe.release()
    for run in runs:
        api.completed(run)
    expected = [f"{priority}-{n}" for priority in ("high", "normal", "low") for n in range(8)]
    assert probe.labels()[1:] == expected


def test_retry_frees_the_worker(one_slot, probe):
    api = one_slot.api
    waiting = api.submit(probe.call("come_back", after=3600))
    probe.wait_for("come_back")
    assert api.output(call("echo", value="meanwhile")) == "meanwhile"
    assert api.current(waiting)["endedAt"] is None


def test_a_timeout_frees_the_worker_though_the_tool_is_stuck(one_slot, probe):
    assert one_slot.api.error_code(probe.call("overrun")) == "tool.timeout"
    assert one_slot.api.output(call("echo", value="next")) == "next"


def test_runs_execute_side_by_side_up_to_the_concurrency(api, probe):
    runs = [api.submit(probe.step("held", hold=True)) for _ in range(5)]
    probe.wait_for("held", times=4)
    assert api.current(runs[-1], wait=0.2)["status"] == "queued"

    probe.release()
    assert [api.completed(run)["output"] for run in runs] == ["held"] * 5


def test_by_default_a_worker_serves_every_queue_that_the_tools_name(api, probe):
    run = api.run(probe.step("a"), probe.call("record_heavy", label="b"), probe.step("c"))
    assert [pick(entry, "label", "attempt") for entry in probe.executions()] == [
        ("a", 1),
        ("b", 1),
        ("c", 1),
    ]
    assert api.event_types(run).count("run.started") == 1
    assert api.event_types(run).count("tool.call") == 3


def test_a_step_waits_for_a_worker_of_its_queue(deploy, redis_server, probe):
    flags = ["--pool", "threads", "--queues", "default"]
    deployment = deploy(redis_server.url, worker_flags=flags).start()
    api = deployment.api
    run = api.submit(probe.step("a"), probe.call("record_heavy", label="b"), probe.step("c"))
    api.wait_for_event(run, "tool.result")
    api.run(call("echo"))
    assert probe.labels() == ["a"]

    heavy = deployment.launch("worker-heavy", "--queues", "heavy")
    api.completed(run)
    default = deployment.processes["worker"]
    assert [entry["pid"] for entry in probe.executions()] == [default.pid, heavy.pid, default.pid]
