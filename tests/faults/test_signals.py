"""The system may hand a signal to any thread, as it does just after a freeze."""

import os
import signal
import sys

import pytest

from tests.support.steps import call

TOOLS = """
import signal, threading
from stepwell import tool

@tool
def take_the_signal() -> None:
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can signal another's thread")
def test_a_signal_that_lands_on_another_thread_stops_the_process(deploy):
    serve = deploy().start().processes["serve"]
    threads = set(map(int, os.listdir(f"/proc/{serve.pid}/task"))) - {serve.pid}
    takers = [each for each in threads if not blocks_sigterm(each)]
    os.kill(min(takers), signal.SIGTERM)  # Linux prefers the thread that is named.
    assert serve.wait(15) == 0


def blocks_sigterm(thread):
    with open(f"/proc/{thread}/status") as status:
        mask = next(line.split()[1] for line in status if line.startswith("SigBlk"))
    return int(mask, 16) >> (signal.SIGTERM - 1) & 1


def test_one_that_lands_on_a_tools_thread_stops_the_child_after_its_step(deploy):
    deployment = deploy(files={"tools.py": TOOLS}).start()
    run = deployment.api.run(call("take_the_signal"))
    assert run["status"] == "completed"
    deployment.wait_for_log("serve", "worker.died")
    assert "status=0" in deployment.log("serve")
