"""The system may hand a signal to any thread, as it does just after a freeze."""

from tests.support.steps import call

TOOLS = """
import signal, threading
from stepwell import tool

@tool
def take_the_signal() -> None:
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
"""


def test_a_signal_that_lands_on_another_thread_stops_the_process(deploy):
    deployment = deploy(files={"tools.py": TOOLS}).start()
    deployment.api.submit(call("take_the_signal"))
    assert deployment.processes["serve"].wait(15) == 0
