import json
import re
import signal

import pytest

from stepwell import StepwellError
from stepwell.cli import scripts
from tests.support.process import Process
from tests.support.shell import COMMAND, Shell
from tests.support.waiting import wait_for


def tool(name, file):
    return "run", "--tool", name, "--args", json.dumps({"file": str(file)})


def interrupted(shell, log, *arguments):
    process = Process([*COMMAND, *arguments], log, cwd=shell.folder, env=shell.env)
    try:
        wait_for(lambda: "tool.call" in process.log, "the step to begin")
        process.signal(signal.SIGINT)
        assert process.wait() == 130
    finally:
        process.kill()
    return process.log, re.search(r"stepwell cancel (\S+)", process.log)[1]


def test_a_failed_run_exits_1_and_can_be_resumed(sh, name, tmp_path):
    failed = sh(*tool("need", tmp_path / "x"), "--thread", name, status=1)
    assert b"error: need.missing: Not \\x1b[2Jyet." in failed.stderr
    assert b"\x1b" not in failed.stdout + failed.stderr
    (run,) = sh.json("runs", "--thread", name, "--status", "FAILED")
    (tmp_path / "x").touch()
    lines = sh("resume", run["runId"], "--follow").stdout.decode().splitlines()
    assert lines[0].split("\t")[1] == "run.resumed"
    assert lines[-1].split("\t")[1:] == ["run.completed", '"found"']


def test_ctrl_c_leaves_a_servers_run_going(sh, client, tmp_path):
    said, run = interrupted(sh, tmp_path / "log", *tool("hold", tmp_path / "x"))
    assert "The run goes on" in said
    events = [json.loads(line) for line in sh("events", run, "--json").stdout.splitlines()]
    assert [event["type"] for event in events] == ["run.queued", "run.started", "tool.call"]
    assert sh("cancel", run).stdout.decode() == f"{run}\tcancelled\n"
    (tmp_path / "x").touch()


def test_without_a_server_only_commands_that_work_execute_runs(alone, tmp_path):
    assert b"store.not_found" in alone("runs", status=1).stderr
    assert not (alone.folder / ".stepwell").exists()
    said, paused = interrupted(alone, tmp_path / "log", *tool("hold", tmp_path / "x"), "--thread=t")
    assert "the run is paused" in said
    (tmp_path / "x").touch()

    tools = (alone.folder / "tools.py").rename(tmp_path / "aside")
    (alone.folder / "tools.py").write_text("raise SystemExit('imported')")
    detached = alone(*tool("need", tools), "--thread=t", "--detach")
    assert b"the run waits" in detached.stderr
    waiting = alone.json("runs")
    assert [run["runId"] for run in waiting] == [detached.stdout.decode().strip(), paused]
    assert [run["endedAt"] for run in waiting] == [None, None]

    tools.replace(alone.folder / "tools.py")
    assert alone.json(*tool("need", tmp_path), "--thread=t")["output"] == "found"
    assert alone.json("prune", "--older-than", " 0 S", "--dry-run")["threads"] == ["t"]
    assert not list(alone.folder.glob(".stepwell/*.server"))


def test_files_and_their_history(sh, client, name):
    files = client.threads.workspace(client.threads.create(name).id)
    files.write("a.txt", "\ufeffone\r\n")
    files.write("a.txt", "two\r\n")
    files.write("b.bin", bytes(range(256)))
    second = files.versions()[1].run_id
    where = "--thread", name
    assert sh("ls", "*.txt", *where).stdout == b"a.txt\t2\t5\ttext/plain\n"
    assert sh("cat", "b.bin", *where).stdout == bytes(range(256))
    assert sh("cat", "a.txt", "--version=1", *where).stdout == "\ufeffone\r\n".encode()
    assert [each["path"] for each in sh.json("log", "--run", second)] == ["a.txt", "a.txt"]
    for arguments in ("a.txt", *where), ("./a.txt", "--run", second), ("--run", second):
        assert sh("diff", *arguments).stdout.endswith("-\ufeffone\r\n+two\r\n".encode())


def test_users_text_never_acts_on_a_terminal(sh, client, name):
    files = client.threads.workspace(client.threads.create(name).id)
    files.write("[red]\u202e.txt", "a\tb\x1b]0;title\x07\x9b2J\rc\n")
    shown = {
        command: sh.on_terminal(command, "[red]\u202e.txt", "--thread", name)
        for command in ("cat", "diff", "log")
    }
    assert shown["cat"] == "a\tb\\x1b]0;title\\x07\\x9b2J\\rc\r\n"
    assert "\x1b[32m+a" in shown["diff"]
    assert "[red]\\u202e.txt" in shown["log"]
    for text in shown.values():
        assert not re.search("[\x1b\x07\x9b\u202e]", re.sub(r"\x1b\[\d+m", "", text))


def test_the_url_and_the_token_come_from_the_environment(server, tmp_path):
    elsewhere = Shell(tmp_path, STEPWELL_URL=server.url)
    assert b"auth.required" in elsewhere("threads", status=1).stderr


@pytest.mark.parametrize(
    "arguments", [["ls"], ["run"], ["prune", "--older-than=30"], ["prune", "--older-than=1M"]]
)
def test_misuse_exits_2(sh, arguments):
    assert b"give " in sh(*arguments, status=2).stderr


def test_init_overwrites_nothing(alone):
    assert b"already has tools.py" in alone("init", status=1).stderr
    assert [path.name for path in alone.folder.iterdir()] == ["tools.py"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_as_people_save_it(tmp_path, encoding):
    file = tmp_path / "script.json"
    file.write_text('[\n {"é": 1}\n]\n', encoding, newline="\r\n")
    assert scripts.read_script(file) == [{"é": 1}]
    file.write_text('[\n {"é": 1 2}\n]\n', encoding, newline="\r\n")
    with pytest.raises(StepwellError, match="line 2, column 10"):
        scripts.read_script(file)


@pytest.mark.parametrize("text", ["[NaN]", "[1e999]", "[" * 100_000], ids=["nan", "huge", "deep"])
def test_json_that_would_be_changed_on_the_way_is_refused(text):
    with pytest.raises(StepwellError, match="--args"):
        scripts.parse(text, "--args")


def test_runs_and_threads_are_listed_by_metadata(sh, client, name):
    script, wanted = [{"type": "tool.call", "toolName": "list_files"}], {"of": name, "q": "a=b"}
    thread, run = (
        client.threads.create(metadata=wanted),
        client.runs.create(script, metadata=wanted),
    )
    client.threads.create(metadata={"of": name})
    client.runs.create(script, metadata={"of": name})
    flags = ["--metadata", f"of={name}", "--metadata", "q=a=b"]
    assert [each["id"] for each in sh.json("threads", *flags)] == [thread.id]
    assert [each["runId"] for each in sh.json("runs", *flags)] == [run.id]
    assert b"KEY=VALUE" in sh("threads", "--metadata", "of", status=2).stderr
