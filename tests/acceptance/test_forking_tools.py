"""Tools that use `multiprocessing` or `subprocess`, wherever tools run."""

import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from stepwell.runtime import server_files
from tests.support.process import Process
from tests.support.steps import call
from tests.support.waiting import PATIENCE, wait_for

FILES = {"tools.py": (Path(__file__).parents[1] / "support/forking_tools.py").read_bytes()}
OTHER_CHILDREN = [90, 45, -signal.SIGTERM, -signal.SIGTERM]

HOST = f"""
import asyncio, signal, stepwell

async def main():
    heard = []
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, heard.append, "SIGTERM")
    with stepwell.local() as client:
        def output(name, **arguments):
            step = dict(type="tool.call", toolName=name, arguments=arguments)
            return client.runs.wait(client.runs.create([step]).id).result()

        assert await asyncio.to_thread(output, "pools", times=30) == [90] * 30
        assert await asyncio.to_thread(output, "other_children") == {list(map(int, OTHER_CHILDREN))}
    assert not heard

if __name__ == "__main__":
    asyncio.run(main())
"""


@pytest.fixture
def in_pool(deploy, request):
    def start(pool, **options):
        broker = None if pool == "serve" else request.getfixturevalue("redis_server").url
        flags = ["--pool", pool] if broker else []
        return deploy(broker, files=FILES, concurrency=1, worker_flags=flags, **options).start()

    return start


@pytest.mark.parametrize("pool", ["serve", "threads", "supervised", "prefork"])
def test_a_tool_may_have_children(in_pool, pool):
    deployment = in_pool(pool)
    assert deployment.api.output(call("pools", times=30)) == [90] * 30
    assert deployment.api.output(call("other_children")) == OTHER_CHILDREN

    worker = deployment.processes[deployment.worker_role]
    assert worker.running
    assert "stopping" not in worker.log and "worker.died" not in worker.log
    assert worker.stop() == 0


def test_a_tools_children_do_not_take_the_signal_handlers_of_a_host_program(deploy):
    deployment = deploy(files=FILES | {"host.py": HOST})
    host = Process([sys.executable, "host.py"], deployment.folder / "log", cwd=deployment.project)
    try:
        assert host.wait() == 0, host.log
    finally:
        host.kill()


def test_a_child_may_write_though_another_thread_was_writing_at_the_fork(in_pool):
    api = in_pool("serve", cold=True, env={"PYTHONUNBUFFERED": ""}).api
    assert api.output(call("fork_beside_output", times=30)) == [0] * 30


def test_a_child_that_outlives_the_server_keeps_nothing_of_it(in_pool):
    deployment = in_pool("serve")
    server = deployment.processes["serve"]
    with socket.create_connection(("127.0.0.1", deployment.port), PATIENCE) as stream:
        stream.sendall(b"GET /v1/events/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stream.recv(12) == b"HTTP/1.1 200"
        _, child = deployment.api.output(call("leave_a_child"))
        assert server_files.find(deployment.db)
        server.signal(signal.SIGKILL)
        server.wait()

        while stream.recv(65536):
            pass
    assert server_files.find(deployment.db) == []
    assert not [file for file in psutil.Process(child).open_files() if file.path.endswith(".lock")]
    deployment.start("serve")
    assert deployment.api.output(call("pools", times=1)) == [90]
    assert psutil.Process(child).status() != psutil.STATUS_ZOMBIE


def test_a_child_that_outlives_a_workers_process_does_not_delay_its_successor(in_pool):
    deployment = in_pool("supervised")
    parent, _ = deployment.api.output(call("leave_a_child"))
    os.kill(parent, signal.SIGKILL)
    wait_for(lambda: "worker.died" in deployment.log("worker"), "the death to be noticed")
    assert deployment.api.output(call("pools", times=1)) == [90]
