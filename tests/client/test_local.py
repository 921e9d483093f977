import asyncio
import re
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

import stepwell
from tests.support.process import clean_environment
from tests.support.shell import Shell
from tests.support.steps import call
from tests.support.waiting import wait_for


def python(*arguments, cwd, **env):
    env = clean_environment() | env
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=env, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def output(client, name, **arguments):
    return client.runs.wait(client.runs.create([call(name, **arguments)]).id).result()


def test_it_opens_again_and_leaves_no_thread(tmp_path):
    async def twice(number: int) -> int:
        return 2 * number

    before = set(threading.enumerate())
    for count in 1, 2:
        with stepwell.local(tmp_path, db=tmp_path / "own.db", tools=[twice]) as client:
            assert output(client, "twice", number="4") == 8
            assert len(list(client.runs.list())) == count
        wait_for(lambda: set(threading.enumerate()) <= before, "its threads to end", timeout=4)
    client.close()
    assert not (tmp_path / ".stepwell").exists()


def test_two_projects_at_once_keep_their_own_tools(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        source = f"import stepwell\n@stepwell.tool\ndef name(): return {name!r}\n"
        (tmp_path / name / "tools.py").write_text(source)
    with stepwell.local(tmp_path / "a") as a, stepwell.local(tmp_path / "b") as b:
        with pytest.raises(stepwell.StepwellError, match=r"store\.locked"):
            stepwell.local(tmp_path / "a")
        assert [output(client, "name") for client in (a, b, a)] == ["a", "b", "a"]


def test_both_clients_work_in_a_running_event_loop(tmp_path):
    async def main():
        with stepwell.local(tmp_path, concurrency=2) as client:
            thread = client.threads.create()
            async with client.as_async() as other:
                files = other.threads.workspace(thread.id)
                return await asyncio.gather(*(files.write("n", "x") for _ in range(8)))

    assert sorted(file.version for file in asyncio.run(main())) == list(range(1, 9))


def test_exit_without_closing_hands_a_step_back(tmp_path):
    program = """
import logging, stepwell, threading
logging.basicConfig(level="ERROR")
began = threading.Event()
def stuck():
    began.set()
    threading.Event().wait()
client = stepwell.local(tools=[stuck], grace=0)
print(client.runs.create([{"type": "tool.call", "toolName": "stuck"}]).id)
began.wait()
"""
    (tmp_path / "temporary").mkdir()
    run_id = python("-c", program, cwd=tmp_path, TMPDIR=str(tmp_path / "temporary")).strip()

    def stuck():
        return "free"

    assert list((tmp_path / "temporary").iterdir()) == []
    with stepwell.local(tmp_path, tools=[stuck]) as client:
        assert client.runs.wait(run_id).result() == "free"


def test_a_hosts_celery_app_is_left_alone(tmp_path):
    env = {"CELERY_BROKER_URL": "memory://host", "CELERY_RESULT_BACKEND": "cache+memory://"}
    python(Path(__file__).with_name("host_program.py"), cwd=tmp_path, **env)


def test_the_client_imports_no_server(tmp_path):
    program = """
import sys
from stepwell import AsyncClient, Client
Client().threads.workspace("t").tools()
print({"celery", "kombu", "apsw", "uvicorn"} & set(sys.modules))
"""
    assert python("-c", program, cwd=tmp_path) == "set()\n"


def test_commands_reach_a_program_that_holds_the_project(tmp_path):
    def mine() -> str:
        return "from the program"

    sh = Shell(tmp_path)
    with stepwell.local(tmp_path, tools=[mine]) as client:
        assert client.url is None
        assert sh.json("run", "--tool", "mine")["output"] == "from the program"
    assert list(tmp_path.glob(".stepwell/*.server")) == []
    assert [run["status"] for run in sh.json("runs")] == ["completed"]


def test_with_a_port_it_serves_the_viewer_and_keeps_to_the_token(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_TOKEN", "a-token")
    with stepwell.local(tmp_path, port=0) as client:
        thread = client.threads.create()
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+", client.url)
        with httpx.Client(base_url=client.url, trust_env=False) as http:
            assert http.get("/").headers["content-type"].startswith("text/html")
            assert http.get("/v1/threads").status_code == 401
        assert Shell(tmp_path, STEPWELL_TOKEN="a-token").json("threads")[0]["id"] == thread.id
        with pytest.raises(stepwell.StepwellError, match=r"api\.cannot_listen"):
            stepwell.local(tmp_path, db=tmp_path / "other.db", port=httpx.URL(client.url).port)


def test_a_tmpdir_too_long_for_a_socket_does_not_matter(tmp_path):
    (temporary := tmp_path / ("t" * 100)).mkdir()
    program = "import stepwell; print(stepwell.local().threads.create('t').id)"
    assert python("-c", program, cwd=tmp_path, TMPDIR=str(temporary)) == "t\n"
    run = Shell(tmp_path, TMPDIR=str(temporary)).json("run", "--tool", "list_files")
    assert run["status"] == "completed"


def test_a_forked_child_that_exits_leaves_the_way_in(tmp_path):
    program = """
import gc, os, pathlib, stepwell, sys
from stepwell.runtime import server_files
from stepwell_worker.process.shutdown import Shutdown
client = stepwell.local()
if os.fork() == 0:
    Shutdown.begin = lambda self: print("The child stops its parent's roles.")
    client.close()
    del client
    gc.collect()
    sys.exit()
os.wait()
print(client.threads.create("t").id, len(server_files.find(pathlib.Path(".stepwell/stepwell.db"))))
"""
    assert python("-W", "ignore::DeprecationWarning", "-c", program, cwd=tmp_path) == "t 1\n"


def test_a_warning_is_a_whole_line_until_the_program_has_a_handler(tmp_path):
    program = """
import logging, stepwell, sys
sys.stderr = sys.stdout
def fail():
    with stepwell.local() as client:
        run = client.runs.create([{"type": "tool.call", "toolName": "absent"}])
        client.runs.wait(run.id)
    return run.id
print(fail())
logging.basicConfig(format="mine: %(message)s")
fail()
"""
    *ours, run_id, theirs = python("-c", program, cwd=tmp_path).splitlines()
    assert len(ours) == 1
    assert re.search(rf"warning run\.failed .*run={run_id} .*There is no tool", ours[0])
    assert theirs == "mine: run.failed"
