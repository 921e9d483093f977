import re
import threading
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator

import stepwell
from stepwell import StepwellError, TokenUsage
from stepwell.cli import following, scripts, starter
from stepwell.cli.output import Output
from stepwell.client.submissions import run_body
from stepwell.config.settings import load_settings
from tests.support.process import Process
from tests.support.providers import KEYS, Provider, Reply
from tests.support.shell import COMMAND, Shell
from tests.support.waiting import wait_for

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
released = threading.Event()


class Trip(BaseModel, strict=True):
    day: date

    @field_validator("day")
    @classmethod
    def _not_long_ago(cls, day):
        if day.year < 2000:
            raise ValueError("too long ago")
        return day


def speak(ctx: stepwell.Context) -> str:
    ctx._live_text("So \x1b[2Jfar")
    released.wait(30)
    return "done"


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", KEYS["OPENAI_API_KEY"])
        yield provider


@pytest.fixture(scope="module")
def project(tmp_path_factory, provider):
    folder = tmp_path_factory.mktemp("messages")
    small = provider.settings("openai", name="tiny").replace("[model]", "[models.small]")
    (folder / "stepwell.toml").write_text(f"{provider.settings('openai')}\n{small}")
    return folder


@pytest.fixture(scope="module")
def client(project):
    with stepwell.local(project, tools=[speak]) as client:
        yield client


@pytest.fixture
def sh(client, project):
    return Shell(project)


def test_a_type_becomes_a_schema_and_ask_gives_that_type(client, provider):
    provider.will(*[Reply('{"day": "2031-05-04"}')] * 2, Reply('{"day": "1931-05-04"}'))
    assert client.ask("When?", output_schema=Trip) == Trip(day=date(2031, 5, 4))
    (run,) = client.runs.create_batch([{"message": "When?", "output_schema": Trip}])
    assert client.runs.wait(run.id).result() == {"day": "2031-05-04"}
    with pytest.raises(StepwellError, match=r"Trip refuses it at /day: .*too long ago"):
        client.ask("When?", output_schema=Trip)


def test_a_tool_is_offered_by_its_function_or_its_name(client, provider):
    provider.will(Reply("Yes."))
    assert client.ask("Ready?", tools=(speak, "read_file")) == "Yes."
    offered = {each["function"]["name"] for each in provider.requests[0]["tools"]}
    assert offered == {"speak", "read_file"}


def test_the_first_and_the_last_time_bound_nothing(client, provider):
    provider.will(Reply("Yes."))
    client.ask("Ready?")
    assert client.usage(since=date.min, until=datetime.max) == client.usage() != []


@pytest.mark.parametrize("given", ["a/b.png", Path("a/b.png"), iter([Path("a/b.png")])])
def test_one_attachment_needs_no_list(given):
    assert run_body({"attachments": given})["attachments"] == ["a/b.png"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attachments": PNG}, "not bytes"),
        ({"output_schema": '{"type": "integer"}'}, "Parse the JSON"),
        ({"output_schema": threading.Thread}, "threading.Thread"),
        ({"output_schema": Trip(day=date(2031, 5, 4))}, "output_schema is"),
        ({"output_schema": {"type": "whole"}}, "whole"),
        ({"model": "large"}, "large"),
    ],
)
def test_a_bad_option_is_named(client, options, cause):
    with pytest.raises(StepwellError, match=cause):
        client.runs.create(message="Hello", **options)


def test_the_flags_reach_the_model(sh, client, provider, tmp_path):
    for folder in "before", "after":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a b.png").write_bytes(PNG + folder.encode())
    (schema := tmp_path / "schema.json").write_text(
        '{"type": "object"}\n', "utf-16", newline="\r\n"
    )
    provider.will(Reply('{"same": false}'))
    files = [f"--attach={tmp_path / folder / 'a b.png'}" for folder in ("before", "after")]

    run = sh.json("run", "--message=Same?", "--model=small", "--output-schema", schema, *files)

    assert run["output"] == {"same": False}
    assert provider.requests[0]["model"] == "tiny"
    assert str(provider.requests[0]).count("data:image/png;base64") == 2
    workspace = client.threads.workspace(run["threadId"])
    assert workspace.read("attachments/a b-2.png").data == PNG + b"after"

    for flag, code in ("--max-turns=1", "max_turns"), ("--max-tokens=1", "budget_exceeded"):
        provider.will(Reply(calls=[("list_files", {})]))
        again = "--thread", run["threadId"], "--attach-path", "attachments/a b.png"
        failed = sh.json("run", "--message=And?", flag, *again, status=1)
        assert failed["error"]["code"] == f"model.{code}"


def test_misplaced_flags_submit_nothing(sh, client):
    before = list(client.threads.list())
    assert b"--model goes with --message" in sh("run", "--tool=a", "--model=b", status=2).stderr
    assert b"with --thread" in sh("run", "--message=a", "--attach-path=b", status=2).stderr
    assert b"b is no local file" in sh("run", "--message=a", "--attach=b", status=1).stderr
    assert list(client.threads.list()) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[]", "must hold"), ("{,}", "line 1, column 2"), ('{"maximum": "1"}', "at /maximum")],
)
def test_a_file_that_is_no_schema_is_refused(tmp_path, text, cause):
    (tmp_path / "schema.json").write_text(text)
    with pytest.raises(StepwellError, match=cause):
        scripts.read_schema(tmp_path / "schema.json")


def test_text_is_shown_before_its_step_ends(sh, tmp_path):
    command = [*COMMAND, "run", "--tool=speak"]
    process = Process(command, tmp_path / "log", cwd=sh.folder, env=sh.env)
    try:
        wait_for(lambda: "So \\x1b[2Jfar" in process.log, "the live text")
    finally:
        released.set()
        process.kill()


def test_a_terminal_shows_the_answer_once_and_a_pipe_gets_its_rows(sh, provider):
    provider.will(*[Reply("It is\nblue.")] * 2)
    shown = sh.on_terminal("run", "--message=Colour?")
    assert "      It is\r\n      blue.\r\n" in shown
    assert shown.count("blue") == 1
    piped = sh("run", "--message=Colour?")
    assert [row.split("\t")[1:] for row in piped.stdout.decode().splitlines()[2:]] == [
        ["model.response", "It is\\nblue."],
        ["run.completed", '"It is\\nblue."'],
    ]
    assert re.search(rb"The run used \d+ tokens in.*, \d+ out", piped.stderr)


def test_a_compaction_has_a_row(capfd):
    counts = {"tokensBefore": 7900, "tokensAfter": 2100, "cutResults": 2, "summarisedMessages": 9}
    sent = {"type": "conversation.compacted", "sequence": 5, "payload": counts}
    following.print_event(Output(), stepwell.Event.from_json(sent))
    detail = "about 7,900 tokens to 2,100, results cut: 2, messages summarised: 9"
    assert capfd.readouterr().out == f"5\tconversation.compacted\t{detail}\n"


def test_usage_is_on_the_run_and_in_the_report(sh, client, provider):
    provider.will(Reply("Hi."))
    start = datetime.now(UTC)
    used = client.runs.wait(client.runs.create(message="Hello", model="small").id).usage
    assert used != TokenUsage()
    (row,) = client.usage(since=start, until=date.today() + timedelta(days=2))
    assert (row.model, row.requests, row.input_tokens) == ("tiny", 1, used.input_tokens)
    printed = sh("usage", "--since", start.isoformat()).stdout.decode()
    assert printed.startswith(f"-\ttiny\t1\t{used.input_tokens}\t{used.output_tokens}\t")
    assert sh.json("usage", "--until=2d") == sh.json("usage", "--tenant=nobody") == []
    assert b"give a date" in sh("usage", "--since=01/02/2030", status=2).stderr


def test_the_starters_models_are_valid_once_uncommented(tmp_path):
    starter.create(tmp_path)
    file = tmp_path / "stepwell.toml"
    file.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", file.read_text()))
    settings = load_settings(tmp_path)
    assert (settings.model.provider, list(settings.models)) == ("anthropic", ["local"])
