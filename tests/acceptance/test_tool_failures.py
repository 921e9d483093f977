"""Exceptions, retries and timeouts."""

import datetime
import socket

import pytest

from tests.support.api import pick
from tests.support.steps import call, tolerated, write


def test_an_exception_fails_the_run_and_its_traceback_goes_to_the_log(api, deployment):
    run = api.failure(call("explode"))
    assert pick(run["error"], "code", "stepId") == ("tool.failed", f"{run['runId']}:1")
    assert "ValueError: the gasket blew" in run["error"]["message"]
    assert "Traceback" not in run["error"]["message"]
    assert run["output"] is None
    deployment.wait_for_log(deployment.worker_role, 'raise ValueError("the gasket blew")')


@pytest.mark.parametrize("how", ["by exiting", "with half an emoji", "at great length"])
def test_an_awkward_exception_fails_only_its_step(api, how):
    run = api.run(tolerated(call("explode", how=how)), call("echo", value="still here"))
    assert api.payloads(run, "tool.result")[0]["error"]["code"] == "tool.failed"
    assert run["output"] == "still here"


def test_a_failed_step_drops_its_writes_and_stops_the_script(api):
    run = api.failure(write("before.txt", "kept"), call("explode"), write("after.txt", "never"))
    assert run["error"]["stepId"] == f"{run['runId']}:2"
    assert api.workspace(run).contents() == {"before.txt": "kept"}


def test_continue_on_error_goes_on_without_the_failed_steps_writes(api):
    run = api.run(tolerated(call("explode")), write("after.txt", "reached"))
    assert run["error"] is None
    assert api.workspace(run).contents() == {"after.txt": "reached"}


def test_a_script_may_end_on_a_tolerated_error(api):
    assert api.run(call("echo", value=1), tolerated(call("explode")))["error"] is None


def test_a_retried_step_keeps_its_id_and_commits_only_its_last_attempt(api, probe):
    run = api.run(probe.call("flaky", failures=2))
    step_id = f"{run['runId']}:1"
    executions = [pick(entry, "stepId", "attempt") for entry in probe.executions()]
    assert executions == [(step_id, 1), (step_id, 2), (step_id, 3)]
    assert api.workspace(run).history() == [("flaky.txt", 1)]
    assert api.workspace(run).contents() == {"flaky.txt": "attempt 3"}
    assert api.event_types(run)[2:] == [
        "tool.call",
        "step.retried",
        "step.retried",
        "tool.result",
        "artifact.file.written",
        "run.completed",
    ]
    for attempt, retried in enumerate(api.payloads(run, "step.retried"), 1):
        assert pick(retried, "stepId", "attempt") == (step_id, attempt)
        assert retried["error"]["code"] == "tool.failed"
        assert f"attempt {attempt} was dropped" in retried["error"]["message"]


def test_retries_run_out_and_a_resume_brings_fresh_ones(api, probe):
    run = api.failure(probe.call("flaky", failures=4))
    assert run["error"]["code"] == "tool.failed"
    assert "ConnectionError: attempt 3" in run["error"]["message"]
    assert len(probe.executions()) == 3

    assert api.resume(run).is_success
    assert api.completed(run)["output"] == 5


def test_a_tool_error_fails_at_once_with_its_own_code(api, probe):
    run = api.failure(probe.call("refuse"))
    assert pick(run["error"], "code", "message") == ("billing.declined", "The card was declined.")
    assert len(probe.executions()) == 1
    assert api.workspace(run).history() == []


def test_a_workspace_error_fails_at_once_with_its_own_code(api, probe):
    assert api.error_code(probe.call("refuse", path="../out.txt")) == "artifact.invalid_path"
    assert len(probe.executions()) == 1


def test_retry_comes_back_later_and_uses_up_no_retry(api, probe):
    run = api.run(probe.call("come_back", after=0.2, times=2))
    assert run["output"] == 3
    assert api.workspace(run).history() == [("back.txt", 1)]
    retried = api.payloads(run, "step.retried")
    assert [(entry["attempt"], entry["error"]["code"]) for entry in retried] == [
        (1, "tool.retry"),
        (2, "tool.retry"),
    ]
    started, ended = map(datetime.datetime.fromisoformat, pick(run, "startedAt", "endedAt"))
    assert (ended - started).total_seconds() >= 0.39


@pytest.mark.parametrize("name", ["overrun", "overrun_async"])
def test_a_tool_past_its_timeout_fails_and_its_late_writes_are_refused(api, thread, probe, name):
    run = api.failure(probe.call(name), threadId=thread)
    assert run["error"]["code"] == "tool.timeout"

    probe.release()
    probe.wait_until_idle()
    api.run(write("next.txt", "x"), threadId=thread)
    assert api.workspace(thread).history() == [("next.txt", 1)]


def test_a_tool_within_its_timeout_commits(api):
    assert api.workspace(api.run(call("punctual"))).contents() == {"punctual.txt": "in time"}


def retried_codes(api, run):
    return [entry["error"]["code"] for entry in api.payloads(run, "step.retried")]


def test_an_error_in_a_task_group_keeps_its_meaning(api):
    run = api.failure(call("fan_out", errors=["declined"]))
    assert pick(run["error"], "code", "message") == ("billing.declined", "The card was declined.")
    assert retried_codes(api, run) == []

    run = api.run(call("fan_out", errors=["later", "later"], times=2))
    assert retried_codes(api, run) == ["tool.retry", "tool.retry"]

    run = api.failure(call("fan_out", errors=["dropped"]))
    assert run["error"]["message"] == "ConnectionError: the line was dropped"
    assert retried_codes(api, run) == ["tool.failed"]


def test_of_several_errors_all_are_named_and_the_gravest_decides(api):
    run = api.failure(call("fan_out", errors=["wordy", "dropped", "dropped", "later", "declined"]))
    assert run["error"]["code"] == "billing.declined"
    for words in "5 errors", "ValueError: xx", "dropped (2 times)", "Retry", "card was declined":
        assert words in run["error"]["message"]
    assert retried_codes(api, run) == []

    run = api.failure(call("fan_out", errors=["later", "dropped"]))
    assert [*retried_codes(api, run), run["error"]["code"]] == ["tool.failed"] * 2


def test_an_error_of_a_tools_own_client_is_retried_and_keeps_its_code(api):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        run = api.failure(call("ask_another_server", url=url))
    assert [*retried_codes(api, run), run["error"]["code"]] == ["client.unreachable"] * 2


def test_bad_arguments_are_not_retried(api):
    run = api.failure(call("ask_another_server"))
    assert [*retried_codes(api, run), run["error"]["code"]] == ["tool.invalid_arguments"]
