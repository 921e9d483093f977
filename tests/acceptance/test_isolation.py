"""What a tool does to its own process reaches neither the server nor the other steps."""

import os
import signal
import time

import psutil
import pytest

from tests.support.steps import call
from tests.support.waiting import wait_for

LEASE = 1
TOOLS = """
import asyncio, ctypes, os, time
from pathlib import Path
from stepwell import tool

def note(folder, label):
    with Path(folder, "executions").open("a") as log:
        log.write(f'{{"label": "{label}", "pid": {os.getpid()}}}\\n')

@tool
def process() -> int:
    return os.getpid()

@tool
def die() -> None:
    os.kill(os.getpid(), 9)

@tool
def hold_the_lock(probe: str, pipe: str) -> int:
    '''PyDLL keeps the interpreter's lock, here until the test writes to the pipe.'''
    descriptor, byte = os.open(pipe, os.O_RDWR), ctypes.create_string_buffer(1)
    read = ctypes.PyDLL(None).read
    note(probe, "holding")
    return read(descriptor, byte, 1)

@tool
def block(probe: str) -> None:
    note(probe, "blocking")
    while not Path(probe, "released").exists():
        time.sleep(0.02)

@tool
async def linger(probe: str) -> None:
    note(probe, "awaiting")
    while not Path(probe, "released").exists():
        await asyncio.sleep(0.5)
"""


@pytest.fixture
def start(deploy):
    def make(broker=None, concurrency=4, lease=LEASE):
        settings = f"[runs]\nlease_seconds = {lease}\n"
        options = {"files": {"tools.py": TOOLS}, "settings": settings, "concurrency": concurrency}
        return deploy(broker, **options).start()

    return make


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    return path


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_native_call_that_outlasts_the_lease_repeats_no_step(start, broker, probe, pipe):
    deployment = start(broker)
    api = deployment.api
    runs = [api.submit(probe.call(name)) for name in ("block", "linger")]
    probe.wait_for("blocking")
    probe.wait_for("awaiting")
    runs.append(api.submit(probe.call("hold_the_lock", pipe=str(pipe))))
    probe.wait_for("holding")
    probe.release()
    until = time.monotonic() + 3 * LEASE

    def has_answered_throughout():
        assert api.health() == 200
        assert api.thread()
        return time.monotonic() > until

    wait_for(has_answered_throughout, "three leases to pass")
    # The neighbours were released, so only the lock can have kept them.
    assert [api.current(run)["status"] for run in runs] == ["running"] * 3
    pipe.write_bytes(b"x")
    assert [api.completed(run)["output"] for run in runs] == [None, None, 1]
    assert sorted(probe.labels()) == ["awaiting", "blocking", "holding"]
    assert "lease.lapsed" not in deployment.log(deployment.writer_role)


def test_a_tool_that_kills_its_process_leaves_serve_up(start):
    deployment = start()
    api, serve = deployment.api, deployment.processes["serve"]
    first = api.output(call("process"))
    run = api.submit(call("die"))
    deployment.wait_for_log("serve", "worker.died")
    assert api.cancel(run).is_success
    assert api.output(call("process")) not in (first, serve.pid)
    assert serve.running
    assert api.health() == 200


def test_killing_serve_leaves_no_worker_even_one_that_holds_the_lock(start, probe, pipe):
    deployment = start()
    deployment.api.submit(probe.call("hold_the_lock", pipe=str(pipe)))
    probe.wait_for("holding")
    serve = psutil.Process(deployment.processes["serve"].pid)
    children = serve.children(recursive=True)
    assert probe.executions()[0]["pid"] in [child.pid for child in children]
    serve.send_signal(signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, children)), "the children to end")


def test_hundreds_of_waiting_async_steps_share_a_few_threads(start, broker, probe):
    api = start(broker, concurrency=300, lease=10).api
    runs = api.submit_batch([{"script": [probe.call("linger")]}] * 300)
    probe.wait_for("awaiting", 300)
    (pid,) = {execution["pid"] for execution in probe.executions()}
    assert psutil.Process(pid).num_threads() < 40
    probe.release()
    for run in runs:
        api.completed(run)
    assert len(probe.executions()) == 300
