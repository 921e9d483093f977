"""`kill -9` in mid-run: the run completes, no settled step runs again, no version is doubled."""

import itertools
import signal

import pytest

from tests.support.api import pick
from tests.support.steps import call
from tests.support.waiting import wait_for

SHORT_LEASE = "[runs]\nlease_seconds = 2\n"
LABELS = ["one", "two", "three"]


@pytest.fixture
def for_role(deploy, redis_server):
    def start(role, **options):
        broker = None if role == "serve" else redis_server.url
        return deploy(broker, **{"settings": SHORT_LEASE, "concurrency": 2} | options).start()

    return start


def submit_and_reach_step_two(api, probe):
    run = api.submit(*(probe.step(label, hold=label == "two") for label in LABELS))
    probe.wait_for("two")
    return run


def assert_committed_once(api, run, labels):
    assert api.completed(run)["output"] == labels[-1]
    assert api.workspace(run).history() == [(f"{label}.txt", 1) for label in labels]
    events = api.events(run)
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    step = ["tool.call", "tool.result", "artifact.file.written"]
    expected = ["run.queued", "run.started", *step * len(labels), "run.completed"]
    assert [event["type"] for event in events if event["type"] != "step.retried"] == expected


@pytest.mark.parametrize("role", ["worker", "serve"])
def test_only_the_step_in_flight_runs_again_after_a_kill(for_role, probe, role):
    deployment = for_role(role)
    api = deployment.api
    run = submit_and_reach_step_two(api, probe)
    deployment.kill(role)
    probe.wait_until_idle()
    probe.release()
    deployment.start(role)

    assert_committed_once(api, run, LABELS)
    step_ids = [f"{run['runId']}:{number}" for number in (1, 2, 2, 3)]
    executions = [pick(entry, "stepId", "attempt") for entry in probe.executions()]
    assert executions == list(zip(step_ids, (1, 1, 2, 1), strict=True))
    (retried,) = api.payloads(run, "step.retried")
    assert pick(retried, "stepId", "attempt") == (step_ids[1], 1)
    assert retried["error"]["code"] == "step.worker_lost"


def test_a_killed_writer_costs_a_live_worker_nothing(for_role, probe):
    deployment = for_role("writer")
    run = submit_and_reach_step_two(deployment.api, probe)
    deployment.kill("writer")
    probe.release()
    probe.wait_until_idle()
    assert deployment.api.current(run, wait=2.5)["status"] == "running"  # outlasts the lease
    deployment.start("writer")

    assert_committed_once(deployment.api, run, LABELS)
    assert probe.labels() == LABELS


@pytest.mark.parametrize("role", ["worker", "serve"])
def test_a_step_may_take_longer_than_the_lease(for_role, probe, role):
    api = for_role(role, settings="[runs]\nlease_seconds = 1\n").api
    assert_committed_once(api, api.submit(probe.step("slow", seconds=2.5)), ["slow"])
    assert probe.labels() == ["slow"]


def test_a_worker_that_wakes_after_its_lease_lapsed_changes_nothing(for_role, probe):
    deployment = for_role("worker")
    api, sleeper = deployment.api, deployment.processes["worker"]
    run = submit_and_reach_step_two(api, probe)
    sleeper.freeze()
    probe.release()
    deployment.launch("worker-2")
    api.completed(run)
    events = api.events(run)
    assert deployment.stop("worker-2") == 0

    sleeper.signal(signal.SIGCONT, group=True)
    probe.wait_until_idle()
    api.run(call("echo"))
    assert sleeper.stop() == 0  # so whatever it had to send has been sent
    assert api.events(run) == events
    assert_committed_once(api, run, LABELS)
    assert probe.labels() == ["one", "two", "two", "three"]


@pytest.mark.parametrize("role", ["worker", "writer", "serve"])
def test_busy_runs_survive_repeated_kills(for_role, probe, role):
    deployment = for_role(role)
    labels = [f"step-{number:02}" for number in range(30)]
    script = [probe.step(label, seconds=0.005) for label in labels]
    runs = deployment.api.submit_batch([{"script": script}] * 10)
    for count in (40, 160):
        wait_for(lambda n=count: len(probe.executions()) >= n, f"{count} executions")
        deployment.restart(role)

    for run in runs:
        assert_committed_once(deployment.api, run, labels)
        executed = [
            entry["label"] for entry in probe.executions() if entry["runId"] == run["runId"]
        ]
        assert [label for label, _ in itertools.groupby(executed)] == labels
        losses = len(deployment.api.payloads(run, "step.retried"))
        assert len(executed) - len(labels) <= losses <= (0 if role == "writer" else 2)


def test_a_step_that_kills_its_worker_five_times_fails(deploy, broker, probe):
    deployment = deploy(broker, settings="[runs]\nlease_seconds = 1\n", concurrency=1).start()
    api = deployment.api
    run = api.submit(probe.step("first"), probe.call("die"), probe.step("never"))

    error = api.wait(run)["error"]
    assert pick(error, "code", "stepId") == ("step.worker_lost", f"{run['runId']}:2")
    assert probe.labels() == ["first"] + ["die"] * 5
    assert api.output(call("echo", value="alive")) == "alive"
