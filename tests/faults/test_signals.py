"""The system may hand a signal to any thread, as it does just after a freeze."""

import os
import signal
import sys
from pathlib import Path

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
    threads = Path(f"/proc/{serve.pid}/task").iterdir()
    takers = {int(each.name) for each in threads if not blocks_sigterm(each)} - {serve.pid}
    os.kill(min(takers), signal.SIGTERM)  # Linux prefers the thread that is named.
    assert serve.wait(15) == 0


def blocks_sigterm(thread):
    mask = (thread / "status").read_text().partition("SigBlk:")[2].split()[0]
    return int(mask, 16) >> (signal.SIGTERM - 1) & 1


def test_one_that_lands_on_a_tools_thread_stops_the_child_after_its_step(deploy):
    deployment = deploy(files={"tools.py": TOOLS}).start()
    run = deployment.api.run(call("take_the_signal"))
    assert run["status"] == "completed"
    deployment.wait_for_log("serve", "worker.died")
    assert "status=0" in deployment.log("serve")
