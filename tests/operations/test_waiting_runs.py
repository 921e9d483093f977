"""Runs that wait, as an operator meets them: in metrics, in backups and in `verify`."""

import shutil

import pytest

import stepwell
from stepwell_store.admin.verify import find_damage
from stepwell_store.protocol.bus import Worker
from stepwell_worker.bus.local import LocalBus
from stepwell_worker.writer.stalls import QueueWatch
from tests.operations.test_verify import findings
from tests.support import parked
from tests.support.api import body
from tests.support.metrics import wait_for_metrics
from tests.support.store import Store
from tests.support.waiting import PATIENCE


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return parked.stored(tmp_path_factory.mktemp("waiting"))


@pytest.fixture
def copy(made, tmp_path):
    return shutil.copy(made.path, tmp_path / "copy.db")


def test_metrics_count_waits_apart_from_the_backlog(made, copy, deploy):
    deployment = deploy(files=parked.FILES, env={"STEPWELL_DB": str(copy)}).start()
    api = deployment.api
    kinds = "sleep", "signal", "approval", "children", "retry", "limit", "thread"
    expected = {f"waiting_runs:{kind}": 1 for kind in kinds}
    expected |= {"pending_approvals": 1, "sleeping_runs": 1, "unfinished_runs": 7}
    idle = {"backlog_runs:default": 0, "backlog_oldest_seconds:default": 0, "claims": 0}
    assert wait_for_metrics(api, expected | idle)["pending_approvals_oldest_seconds"] > 0
    body(api.cancel({"runId": made.run}))
    gone = "pending_approvals", "pending_approvals_oldest_seconds", "waiting_runs:limit"
    wait_for_metrics(api, dict.fromkeys(gone, 0) | {"steps_total:succeeded": 1})

    failed = api.wait(body(api.post("/v1/runs", {"workflow": "stumble"}), 202))
    wait_for_metrics(api, {"steps_total:succeeded": 2, "steps_total:failed": 1})
    deployment.wait_for_log("serve", f"run.failed run={failed['runId']}")


def test_waits_are_no_stall_however_long_a_worker_is_free(copy, caplog):
    with Store(copy) as store:
        bus, second = LocalBus(), 0
        watch = QueueWatch(store.db, bus.roster, lambda: second)
        for second in range(100):
            bus.roster.heartbeat(Worker("host", 1, ("default",), 1, free_slots=1), second > 50)
            watch.look()
        assert (watch.stall, caplog.records) == (None, [])


def test_a_backup_keeps_waits_signals_and_held_changes(made, copy, tmp_path):
    assert list(find_damage(copy)) == []
    with stepwell.local(tmp_path, db=copy, tools=parked.TOOLS) as client:
        client.approvals.approve(made.approval)
        (second,) = {run.id for run in client.runs.list(parent_id=made.run)} - {made.child}
        client.approvals.approve(parked.waits(client, second, "approval")["approvalId"])
        client.runs.signal(made.signal, "go", 5)
        assert client.runs.wait(made.run, PATIENCE).result() == "kept " * 100
        assert client.runs.wait(made.behind, PATIENCE).result()["total"] == 1
        assert client.runs.wait(made.signal, PATIENCE).result() == 5
        assert client.threads.workspace(made.thread).read("doc.md").text == parked.HELD_TEXT
        assert client.runs.get(made.sleep).waiting_for["type"] == "sleep"
    assert list(find_damage(copy)) == []


DAMAGE = {
    "DELETE FROM waits WHERE type = 'signal'": "waits for signal, but nothing would wake it",
    "UPDATE waits SET arrived = 1": "waits for sleep, but nothing would wake it",
    "UPDATE waits SET run = 99 WHERE type = 'signal'": "waits: the row with subject go refers",
    "UPDATE runs SET state = NULL WHERE waiting = 'sleep'": "has ended, but still waits",
    "DELETE FROM child_groups": "is a child of no step",
    "UPDATE child_groups SET unfinished = 1": "are miscounted",
    "UPDATE child_groups SET run = 99": "child_groups: the row with step 1 refers to run 99",
    "UPDATE steps SET ending = NULL, position = NULL": "has lost its result",
    "UPDATE signals SET run = 99": "signals: the row with id 1 refers to run 99",
    "UPDATE signals SET body = '{'": "signals: the row with id 1 is not JSON",
    "DELETE FROM signals": "signals: a stored string belongs to id 1",
    "UPDATE approvals SET status = 'approved'": "waits for approval, but nothing would wake it",
    "UPDATE approvals SET run = 99": "approvals: the row with name apr",
    "UPDATE approvals SET body = '{'": "approvals: the row with id 1 is not JSON",
    "DELETE FROM refs WHERE kind = 6": "approvals: the row with id 1 does not match",
    "DELETE FROM approvals": "held_files: the row with path doc.md refers to approval 1",
    "UPDATE held_files SET size = 1": "the held change to 'doc.md' has lost its content",
    "DELETE FROM blobs WHERE id IN (SELECT blob FROM held_files)": "'doc.md' has lost its content",
    "DELETE FROM held_files": "has lost its held change to 'doc.md'",
    "UPDATE blobs SET data = x'00' WHERE id IN (SELECT blob FROM refs WHERE kind = 5)": "its hash",
}


@pytest.mark.parametrize("sql", DAMAGE, ids=DAMAGE.values())
def test_damage_is_named(copy, sql):
    assert DAMAGE[sql] in findings(copy, sql)
