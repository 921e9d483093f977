import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import stepwell
from tests.support.process import clean_environment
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
