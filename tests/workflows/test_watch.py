import subprocess
import sys

from tests.support.waiting import PATIENCE

PROGRAM = """
import sys, threading
from stepwell_worker.plans.workflow import watch

guard, has_begun, may_end = watch.Watch(), threading.Event(), threading.Event()

def body():
    try:
        guard.in_body(lambda: (has_begun.set(), may_end.wait()))
    except watch.Stopped:
        pass

def traced(word):
    sys.settrace(lambda *_: None)
    (lambda: print(word))()
    sys.settrace(None)

thread = threading.Thread(target=body)
thread.start()
has_begun.wait()
guard.stop()
traced("blocked")
may_end.set()
thread.join()
traced("ended")
"""


def test_code_can_be_traced_after_a_body_has_been_stopped():
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout.split(), done.stderr) == (["blocked", "ended"], "")
