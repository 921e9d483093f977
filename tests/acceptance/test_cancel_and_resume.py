"""Stopping a run, and going on with a failed one."""

from tests.support.api import body, pick, refusal
from tests.support.steps import call, tolerated, write

NOT_RESUMABLE = (409, "run.not_resumable")


def test_nothing_of_a_cancelled_run_commits_afterwards(api, thread, probe):
    script = [probe.step("kept"), probe.step("held", hold=True), probe.step("never")]
    run = api.submit(*script, threadId=thread)
    probe.wait_for("held")
    cancelled = body(api.cancel(run))
    assert pick(cancelled, "status", "output") == ("cancelled", None)
    assert cancelled["endedAt"]

    probe.release()
    probe.wait_until_idle()
    api.run(write("next.txt", "x"), threadId=thread)
    assert api.workspace(thread).history() == [("kept.txt", 1), ("next.txt", 1)]
    assert api.event_types(run)[-2:] == ["tool.call", "run.cancelled"]
    assert api.current(run) == cancelled
    assert probe.labels() == ["kept", "held"]


def test_a_running_tool_learns_that_it_was_cancelled(api, probe):
    run = api.submit(probe.call("until_cancelled"))
    probe.wait_for("until_cancelled")
    body(api.cancel(run))
    probe.wait_until_idle()
    assert api.workspace(run).history() == []


def test_a_run_cancelled_in_the_queue_never_starts(api, thread, probe):
    api.submit(probe.step("first", hold=True), threadId=thread)
    skipped = api.submit(probe.step("skipped"), threadId=thread)
    last = api.submit(probe.step("last"), threadId=thread)
    assert pick(body(api.cancel(skipped)), "status", "startedAt") == ("cancelled", None)

    probe.release()
    api.completed(last)
    assert probe.labels() == ["first", "last"]
    assert api.event_types(skipped) == ["run.queued", "run.cancelled"]


def test_cancelling_a_run_that_waits_to_retry_frees_its_thread(api, thread, probe):
    run = api.submit(probe.call("come_back", after=3600), threadId=thread)
    api.wait_for_event(run, "step.retried")
    behind = api.submit(call("echo"), threadId=thread)
    assert api.current(behind, wait=0.2)["status"] == "queued"

    body(api.cancel(run))
    api.completed(behind)


def test_cancelling_an_ended_run_changes_nothing(api):
    for run in (api.run(call("echo", value=1)), api.failure(call("explode"))):
        events = api.events(run)
        assert body(api.cancel(run)) == run
        assert api.events(run) == events


def test_a_resumed_run_goes_on_from_its_failed_step(api, thread, probe):
    script = [
        probe.step("one"),
        tolerated(call("explode")),
        probe.call("refuse"),
        probe.step("two"),
    ]
    run = api.failure(*script, threadId=thread)
    before = api.events(run)

    probe.release()
    resumed = api.resume(run)
    assert resumed.is_success
    assert pick(resumed.json(), "runId", "error") == (run["runId"], None)
    assert pick(api.completed(run), "output", "error") == ("two", None)

    assert probe.labels() == ["one", "refuse", "refuse", "two"]
    tries = [pick(entry, "stepId", "attempt") for entry in probe.executions()[1:3]]
    assert tries == [(run["error"]["stepId"], 1), (run["error"]["stepId"], 2)]
    assert api.workspace(run).history() == [("one.txt", 1), ("fine.txt", 1), ("two.txt", 1)]

    after = api.events(run)
    assert after[: len(before)] == before
    assert [event["sequence"] for event in after] == list(range(1, len(after) + 1))
    assert after[len(before)]["type"] == "run.resumed"
    called = [payload["toolName"] for payload in api.payloads(run, "tool.call")]
    assert called == ["record", "explode", "refuse", "refuse", "record"]


def test_only_a_failed_run_can_be_resumed(api, probe):
    assert refusal(api.resume(api.run(call("echo")))) == NOT_RESUMABLE

    run = api.submit(probe.step("held", hold=True))
    probe.wait_for("held")
    assert refusal(api.resume(run)) == NOT_RESUMABLE
    body(api.cancel(run))
    assert refusal(api.resume(run)) == NOT_RESUMABLE


def test_a_run_cannot_be_resumed_once_a_later_one_has_started(api, thread):
    failed = api.failure(call("explode"), threadId=thread)
    api.run(call("echo"), threadId=thread)
    assert refusal(api.resume(failed)) == NOT_RESUMABLE
    assert api.current(failed) == failed
