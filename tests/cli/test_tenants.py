"""Tenants, timeouts, schedules, logs and limits on the command line."""

from datetime import UTC, datetime, timedelta

from stepwell.client import submissions
from tests.support import parked
from tests.support.steps import call
from tests.support.waiting import PATIENCE


def test_commands_give_their_threads_and_runs_a_tenant(sh, client, name, tmp_path):
    (tmp_path / "a.md").write_text("A")
    sh("push", str(tmp_path), "--thread", name, "--tenant", f" {name} ")
    sh("upload", str(tmp_path / "a.md"), "--thread", f"{name}-up", "--tenant", name)
    assert sh.json("run", "--tool", "list_files", "--tenant", name)["tenant"] == name
    assert [each["id"] for each in sh.json("threads", "--tenant", name)] == [f"{name}-up", name]
    rows = sh("runs", "--tenant", name).stdout.decode().splitlines()
    assert [row.split("\t")[-1] for row in rows] == [name] * 3
    assert sh("events", "--tenant", name).stdout.count(b"run.queued") == 3

    (tmp_path / "b.md").write_text("B")
    refused = sh("push", str(tmp_path), "--thread", name, "--tenant", "other", status=1)
    assert b"belongs to the tenant" in refused.stderr
    assert [file.path for file in client.threads.workspace(name).list()] == ["a.md"]
    sh("runs", "--tenant", "", status=2)


def test_a_tenant_is_deleted_only_when_that_is_confirmed(sh, client, name):
    client.threads.create(name, tenant=name)
    run = client.runs.create(workflow="listen", tenant=name)
    client.schedules.put(name, {"workflow": "listen", "tenant": name}, cron="0 0 29 2 *")
    listed = sh("tenant", "delete", name, "--dry-run").stdout.decode().splitlines()
    assert listed == [f"thread\t{name}", f"run\t{run.id}", f"schedule\t{name}"]
    assert b"--yes" in sh("tenant", "delete", name, status=2, input=b"y\n").stderr
    assert not client.runs.get(run.id).has_ended
    sh("tenant", "delete", name, "--yes")
    assert b"has no threads" in sh("tenant", "delete", name, "--dry-run").stderr


def test_a_run_times_out(sh):
    assert b"run.timed_out" in sh("run", "--workflow=listen", "--timeout=0.05", status=1).stderr
    assert b"--timeout" in sh("run", "--workflow=listen", "--timeout=0", status=2).stderr


def test_a_schedule_is_set_shown_paused_and_deleted(sh, name):
    work = "--tool", "list_files", "--thread", name, "--tenant", name, "--timeout", "2m"
    made = sh.json("schedule", "set", name, "--at", "2h", *work)
    assert (made["tenant"], made["run"]["timeoutSeconds"]) == (name, 120)
    delay = datetime.fromisoformat(made["nextAt"]) - datetime.now(UTC)
    assert timedelta(hours=1) < delay <= timedelta(hours=2)
    assert sh.json("schedules", "--tenant", name) == [made]
    assert b"\tpaused\t" in sh("schedule", "pause", name).stdout
    assert b'"toolName": "list_files"' in sh("schedules", name).stdout
    assert sh.json("schedule", "resume", name) == made
    assert b"cron" in sh("schedule", "set", name, "--cron", "61 * * * *", *work, status=1).stderr
    sh("schedule", "delete", name)
    assert b"schedule.not_found" in sh("schedules", name, status=1).stderr


def test_a_schedule_with_bad_times_makes_no_thread(sh, client, name):
    work = "--tool", "list_files", "--thread", name, "--tenant", name
    for times, cause in [
        (["--cron", "61 * * * *"], b"bad minute"),
        (["--cron", "@daily", "--timezone", "Paris"], b"no time zone 'Paris'"),
    ]:
        assert cause in sh("schedule", "set", name, *times, *work, status=1).stderr
    assert list(client.threads.list(tenant=name)) == []


def test_a_failed_run_leads_to_its_logs_which_stay_text(sh, client, name):
    said = sh("run", "--tool", "look_up", "--thread", name, status=1).stderr.decode()
    (run,) = client.runs.list(thread_id=name)
    assert f"To see the traceback: stepwell logs {run.id}" in said
    shown = sh("logs", run.id).stdout.decode()
    assert shown.startswith(f"{run.id}:1 attempt 1\n")
    assert "WARNING shop: [red]\\x1b[2Jone\\rtwo\n    three\n" in shown
    assert sh.json("logs", run.id, "--step", "2") == []
    assert shown.endswith("\n    KeyError: 'missing'\n")
    (attempt,) = client.runs.logs(run.id)
    assert attempt.records[0]["message"] == "[red]\x1b[2Jone\rtwo\nthree"


def test_a_wait_for_a_limit_is_named_and_is_not_taken_for_a_persons(sh, client, name, monkeypatch):
    client.run("hourly", timeout=PATIENCE)
    thread = client.threads.create(name).id
    held = client.runs.create([call("hourly")], thread_id=thread)
    parked.waits(client, held.id, "limit")
    monkeypatch.setattr(submissions, "_PATIENCE_SECONDS", 0.1)
    error = client.threads.workspace(thread).tools()[0]()["error"]
    assert error["code"] == "thread.busy"
    assert "a rate or concurrency limit" in error["message"]
    client.runs.cancel(held.id)
    said = sh("run", "--tool", "hourly", "--timeout", "0.3", status=1).stderr
    assert b"The run waits for a rate or concurrency limit" in said
