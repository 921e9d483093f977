"""What a tool is given, and what becomes of its result."""

import datetime
import signal

import pytest

from tests.support.api import body
from tests.support.steps import MIB, call, tagged, write


@pytest.mark.parametrize(
    "value",
    [
        None,
        False,
        "",
        [2**63 - 1, -(2**63), 0.1, 1e300],
        {"text": 'é 図 🦊 \u2028 \\ " \r\n', "long": "word " * 5000},
        {"__type__": "datetime", "__value__": "2031-02-03T04:05:06"},
        {"encoding": "base64", "data": "not base64 at all! " * 500},
        {"encoding": "base64", "data": "A" * 8001 + "B=="},
        tagged(bytes(range(256)) * 40),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_json_passes_through_a_tool_unchanged(api, value):
    run = api.run(call("echo", value=value))
    assert run["output"] == value
    assert api.payloads(run, "tool.call")[0]["arguments"] == {"value": value}
    assert api.payloads(run, "tool.result")[0]["result"] == value


def test_an_async_tool_reads_and_writes_files(api):
    run = api.run(write("in.txt", "quiet"), call("shout", source="in.txt", target="out.txt"))
    assert run["output"] == 1
    assert api.workspace(run).contents()["out.txt"] == "QUIET"


def test_a_tool_goes_by_the_name_it_was_given(api):
    assert api.output(call("renamed")) == "called"
    assert api.error_code(call("original_name")) == "tool.not_found"


def test_an_unknown_tool_is_accepted_and_fails_when_it_runs(api):
    error = api.failure(call("sumarise"))["error"]
    assert error["code"] == "tool.not_found"
    assert "sumarise" in error["message"]


def test_the_context_describes_the_step(api, thread):
    run = api.run(call("echo"), call("describe"), threadId=thread, metadata={"user": {"id": 7}})
    assert run["output"] == {
        "run_id": run["runId"],
        "thread_id": thread,
        "step_id": f"{run['runId']}:2",
        "attempt": 1,
        "metadata": {"user": {"id": 7}},
        "cancelled": False,
    }


def test_the_context_of_a_run_without_a_thread_has_no_thread_id(api):
    assert api.output(call("describe"))["thread_id"] is None


def test_arguments_are_converted_to_their_hints(api):
    step = call("typed", count="2", flag="false", data=tagged(b"\x00\xff"), tags=["a"])
    assert api.output(step) == ["2", "False", r"b'\x00\xff'", "['a']"]


@pytest.mark.parametrize("optional", [{}, {"flag": None, "data": None, "tags": None}])
def test_optional_arguments_take_their_defaults(api, optional):
    assert api.output(call("typed", count=1, **optional)) == ["1", "True", "b''", "None"]


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ({}, "count"),
        ({"count": "two"}, "count"),
        ({"count": 1.5}, "count"),
        ({"count": 1, "tags": [{}]}, "tags"),
        ({"count": 1, "data": {"encoding": "base64", "data": "%%%"}}, "data"),
        ({"count": 1, "falg": True}, "falg"),
    ],
)
def test_bad_arguments_are_named(api, arguments, culprit):
    error = api.failure(call("typed", **arguments))["error"]
    assert error["code"] == "tool.invalid_arguments"
    assert culprit in error["message"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("dataclass", {"x": 1, "raw": tagged(b"\xff")}),
        ("model", {"due": "2031-02-03", "scan": tagged(b"\xff\x00")}),
        ("date", "2031-02-03"),
        ("decimal", "12345678901234567890.10"),
        ("bytes", tagged(b"abc")),
        ("deep bytes", {"a": [{"b": [tagged(b"\x00\xff"), tagged(b"\x01")]}]}),
        ("nan", {"avg": None}),
        ("infinities", [None, None]),
        ("nul", "a\0b"),
    ],
)
def test_a_result_is_the_same_json_on_every_surface(api, thread, kind, expected):
    run = api.run(call("give", kind=kind), threadId=thread)
    assert run["output"] == expected
    assert api.payloads(run, "tool.result")[0]["result"] == expected
    assert api.payloads(run, "run.completed")[0]["output"] == expected
    assert body(api.get("/v1/runs", threadId=thread))["runs"][0]["output"] == expected


def test_a_datetime_result_keeps_its_instant(api):
    moment = datetime.datetime.fromisoformat(api.output(call("give", kind="datetime")))
    assert moment == datetime.datetime(2031, 2, 3, 4, 5, 6, tzinfo=datetime.UTC)


def test_a_result_may_reach_2_mib(api):
    assert len(api.output(call("give", kind="under 2 MiB"))) == 2 * MIB - 100


@pytest.mark.parametrize(
    "kind",
    [
        "half an emoji",
        "half an emoji as a key",
        "huge integer",
        "object",
        "cycle",
        "very deep",
        "over 2 MiB",
        "over 2 MiB once tagged",
    ],
)
def test_a_result_that_cannot_be_stored_fails_its_step_alone(api, kind):
    bad, neighbour = api.submit_batch(
        [{"script": [call("give", kind=kind)]}, {"script": [call("echo", value=1)]}]
    )
    assert api.wait(bad)["error"]["code"] == "tool.invalid_result"
    assert api.workspace(bad).history() == []
    assert api.completed(neighbour)["output"] == 1


@pytest.mark.parametrize("name", ["fork", "fork_timed", "fork_async", "fork_in_task"])
def test_a_forked_child_exits_as_python_would_and_settles_nothing(api, name):
    statuses = {
        "returns": 0,
        "exits": 0,
        "exits with 3": 3,
        "exits with a message": 1,
        "raises": 1,
        "is interrupted": -signal.SIGINT,
    }
    run = api.run(*(call(name, how=how) for how in statuses))
    assert [each["result"] for each in api.payloads(run, "tool.result")] == [*statuses.values()]


@pytest.mark.parametrize("name", ["fork_async", "fork_in_task"])
def test_a_forked_child_cannot_run_the_workers_event_loop(api, deployment, name):
    assert api.output(call(name, how="awaits")) == 1
    deployment.wait_for_log(deployment.worker_role, "A forked child cannot await")


def test_a_forked_child_is_told_that_it_cannot_use_the_workspace(api):
    assert api.output(call("fork_and_write")) == "step.forked_child"


@pytest.mark.parametrize("how", ["returns", "exits"])
def test_a_forked_child_leaves_a_checkout_to_its_parent(api, how):
    run = api.run(call("fork_in_checkout", how=how))
    assert (run["output"], api.workspace(run).contents()) == (0, {"made.txt": "by the child"})
