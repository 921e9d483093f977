"""Tenants, run timeouts and schedules, through both clients."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest

from stepwell import StepwellError
from tests.support import parked, sample_workflows
from tests.support.steps import call
from tests.support.waiting import PATIENCE, wait_for

SCRIPT = [call("echo", value=1)]


@pytest.fixture
def name():
    return f"Müller & Söhne.{uuid.uuid4().hex[:8]}?"


def code_of(request, *args, **options):
    with pytest.raises(StepwellError) as refusal:
        request(*args, **options)
    return refusal.value.code


def test_a_tenants_things_are_found_and_deleted(client, name):
    other = client.runs.create(workflow="question", tenant=f"other {name}")
    thread = client.threads.create(tenant=name)
    client.threads.workspace(thread.id).write("a.md", "A")
    (write,) = client.runs.list(tenant=name)
    fork = client.threads.fork(write.id)
    assert list(client.threads.list(tenant=name)) == [fork, thread]
    assert client.run("echo", {"value": 1}, tenant=name) == 1
    (asking,) = client.runs.create_batch([{"workflow": "question", "tenant": name}])
    for run in other, asking:
        parked.waits(client, run.id, "approval")
    assert [each.run_id for each in client.approvals.list(tenant=name)] == [asking.id]
    runs = [run.id for run in client.runs.list(tenant=name)][::-1]
    queued = client.events.list(tenant=name, types=["run.queued"])
    assert len(runs) == 3
    assert [event.run_id for event in queued] == runs
    assert next(client.events.follow(tenant=name)).run_id == write.id

    assert client.tenants.delete(name).deleting
    assert not client.tenants.wait(name, PATIENCE).deleting
    assert code_of(client.runs.get, asking.id) == "run.not_found"
    assert list(client.threads.list(tenant=name)) == []
    assert client.threads.create(tenant=name).tenant == name
    assert client.runs.cancel(other.id).status == "cancelled"


def test_timeout_seconds_ends_the_run_and_timeout_only_the_wait(client):
    soon = timedelta(milliseconds=50)
    assert code_of(client.run, "listen", timeout_seconds=soon, timeout=PATIENCE) == "run.timed_out"
    assert code_of(client.run, "listen", timeout_seconds=3600, timeout=soon) == "client.timeout"


def test_a_schedule_is_put_paused_resumed_and_deleted(client, name):
    run = {"workflow": sample_workflows.listen, "tenant": name, "timeout_seconds": timedelta(1)}
    made = client.schedules.put(name, run, cron="0 0 29 2 *", timezone="Asia/Tokyo")
    assert made.run == {"workflow": "listen", "tenant": name, "timeoutSeconds": 86_400}
    assert made.next_at.timetuple()[1:4] == (2, 28, 15)
    assert list(client.schedules.list(tenant=name)) == [made]
    paused = client.schedules.pause(name)
    assert (paused.paused, paused.next_at, paused.run) == (True, None, made.run)
    assert client.schedules.resume(name) == client.schedules.get(name) == made
    at = datetime(2999, 1, 1, 9)
    once = client.schedules.put(name, made.run, at=at, timezone="Asia/Tokyo")
    assert once.at == once.next_at == datetime(2999, 1, 1, tzinfo=UTC)
    client.schedules.delete(name)
    assert code_of(client.schedules.get, name) == "schedule.not_found"
    assert code_of(client.schedules.put, "a/b", run, cron="* * * * *") == "request.invalid"
    assert code_of(client.schedules.put, name, SCRIPT, cron="* * * * *") == "request.invalid"


def test_a_schedules_run_is_found_by_its_id(client, name):
    at = datetime.now() + timedelta(milliseconds=200)
    client.schedules.put(name, {"script": [call("echo", value=b"\xff")]}, at=at)
    (run,) = wait_for(lambda: list(client.runs.list(schedule_id=name)), "the schedule to fire")
    assert client.runs.wait(run.id, PATIENCE).result() == b"\xff"
    client.schedules.pause(name)
    assert client.schedules.resume(name).next_at is None
    assert [each.id for each in client.runs.list(schedule_id=name)] == [run.id]
