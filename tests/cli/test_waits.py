"""Workflows, signals and approvals, as a person meets them in a shell."""

import re
import shlex
import signal
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import parked
from tests.support.process import Process
from tests.support.shell import COMMAND
from tests.support.steps import call
from tests.support.waiting import PATIENCE, wait_for

UNRULY = "\x1b]0;title\x07\u202e"


@contextmanager
def started(shell, log, *arguments):
    with ExitStack() as stack:
        process = Process([*COMMAND, *arguments], log, cwd=shell.folder, env=shell.env)
        stack.callback(process.kill)
        yield process


def hinted(process, command):
    """The arguments that it says to type."""
    pattern = rf"stepwell ({command} .*)\n"
    return shlex.split(wait_for(lambda: re.search(pattern, process.log), f"to {command}")[1])


def test_typing_what_a_followed_run_says_takes_it_to_its_end(sh, client, name, tmp_path):
    arguments = "run", "--workflow=family", '--args={"text": "one\\n"}', "--thread", name
    with started(sh, tmp_path / "log", *arguments) as run:
        look = hinted(run, "approvals")  # It is a child's, and in no event of the run.
        assert sh(*look, "--patch").stdout.decode() == client.approvals.patch(look[1]) != ""
        sh(*hinted(run, "approve"), "--by=Al")
        (tmp_path / "edit").write_bytes(b"two\r\n")
        extras = '--payload={"n": 1}', f"--file=doc.md={tmp_path}/edit", "--key=once"
        for _ in range(2):
            sh(*hinted(run, "signal"), *extras)
        assert run.wait() == 0
    shown = dict(line.split("\t")[1:] for line in run.log.splitlines() if "\t" in line)
    child = client.approvals.get(look[1]).run_id
    assert shown["child.merged"] == f"{child}, changed files: 1"
    assert (shown["run.waiting"], shown["signal.received"]) == ("signal go", 'go {"n": 1}')
    assert client.threads.workspace(name).read("doc.md", 2).text == "two\r\n"
    assert f"{look[1]} approved by Al" in sh("events", child).stdout.decode()


def test_with_no_server_a_wait_is_explained_and_outlasts_the_command(alone, tmp_path):
    (alone.folder / "tools.py").write_text(parked.WORKFLOWS)
    with started(alone, tmp_path / "first", "run", "--workflow=family", "--json") as run:
        alone(*hinted(run, "approve"))  # Through the command that has the project open.
        send = hinted(run, "signal")
        assert "No server is running, so this command stays" in run.log
        run.signal(signal.SIGINT)
        assert run.wait() == 130
    said = alone(*send, "--payload=7").stderr.decode()
    assert "the run is paused" in said
    assert alone.json(*re.search(r"stepwell (follow \S+)", said)[1].split())["output"] == 7


def test_a_signals_name_is_quoted_for_the_shell(sh, client, tmp_path):
    name = "-x $(touch owned); it's"
    run = client.runs.create(workflow="listen", arguments={"name": name})
    parked.waits(client, run.id, "signal")
    with started(sh, tmp_path / "log", "follow", run.id) as follower:
        send = hinted(follower, "signal")
        assert send[-1] == name
        sh(*send)
        assert follower.wait() == 0


def test_a_push_says_which_run_is_in_its_way(sh, client, name, tmp_path):
    run = client.runs.create(workflow="question", thread_id=client.threads.create(name).id)
    parked.waits(client, run.id, "approval")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/a.txt").write_text("a")
    with started(sh, tmp_path / "log", "push", tmp_path / "folder", "--thread", name) as push:
        sh(*hinted(push, "reject"), "--message=No.", "--by=Bo")
        assert push.wait() == 0
    assert f"earlier run of its thread, {run.id}" in push.log
    assert client.runs.get(run.id).output == [False, "No.", "Bo"]


def test_a_call_is_shown_whole_and_approved_with_other_arguments(sh, client):
    run = client.runs.create([call("pay", amount=900, note="x" * 300 + UNRULY)])
    approval = parked.waits(client, run.id, "approval")["approvalId"]
    shown = sh("approvals", approval).stdout.decode()
    assert '"amount": 900' in shown
    assert "x" * 300 + "\\u001b]0;title\\u0007\\u202e" in shown
    decided = sh.json("approve", approval, '--args={"amount": 9}')
    assert (decided["status"], decided["approvedArguments"]) == ("approved", {"amount": 9})
    assert client.runs.wait(run.id, PATIENCE).output == 9
    assert b"approval.decided" in sh("reject", approval, status=1).stderr


def test_what_waits_is_listed_and_its_text_stays_text(sh, client, name):
    made = parked.family(client, client.threads.create(name).id, text=f"{UNRULY}\n")
    (row,) = sh("runs", "--parent", made.run, "--waiting-for=APPROVAL").stdout.splitlines()
    assert row.decode().split("\t")[-2:] == [made.run, f"approval {made.approval}"]
    (top,) = sh("runs", "--thread", name, "--kind=workflow").stdout.splitlines()
    assert top.decode().split("\t")[5:] == ["workflow", "family", "-", "children"]
    assert [each["id"] for each in sh.json("approvals", "--thread", name)] == [made.approval]
    run = client.runs.create(workflow="question", arguments={"text": f"{UNRULY}\nstatus  approved"})
    asked = parked.waits(client, run.id, "approval")["approvalId"]
    for arguments in ("approvals", made.approval), ("approvals", asked), ("events", run.id):
        shown = re.sub(r"\x1b\[\d+m", "", sh.on_terminal(*arguments))
        assert "\\x1b]0;title\\x07\\u202e" in shown
        assert not re.search("[\x1b\x07\u202e]|^status +approved", shown, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["run", "--workflow=famly"], 1, b"Use one of: family"),
        (["run", "--message=Hi", "--args={}"], 2, b"--args goes with"),
        (["approve", "any", "--args=[]"], 2, b"give an object"),
        (["signal", "any", "go", "--file=absent"], 1, b"absent cannot be read"),
        (["signal", "any", "go", "--file=../a b.pdf"], 1, b"--file 'a b.pdf=../a b.pdf'"),
        (["signal", "any", "go", "--file=~/a.pdf"], 1, b"--file 'a.pdf=~/a.pdf'"),
        (["run", "family"], 1, b"give --workflow family or --tool family"),
        (["signal", "any", "go", "--payload=yes"], 1, b"--payload is not valid JSON"),
    ],
)
def test_a_mistake_is_named(sh, arguments, status, said):
    assert said in sh(*arguments, status=status).stderr
