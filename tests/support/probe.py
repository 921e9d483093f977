"""A test's line to the sample tools, which run in other processes."""

import fcntl
import json

from tests.support.steps import call
from tests.support.waiting import wait_for


class Probe:
    """A folder in which tools log each execution, and where they wait to be released."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        (folder / "executions").touch()

    def call(self, tool_name, /, **arguments):
        return call(tool_name, probe=str(self.folder), **arguments)

    def step(self, label, **arguments):
        """A step that logs itself and writes `<label>.txt`; with `hold=True` it then waits."""
        return self.call("record", label=label, **arguments)

    def executions(self):
        """`label`, `runId`, `stepId`, `attempt` and `pid` of every execution begun, in order."""
        whole_lines = (self.folder / "executions").read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def labels(self):
        return [execution["label"] for execution in self.executions()]

    def wait_for(self, label, times=1):
        wait_for(lambda: self.labels().count(label) >= times, f"execution {times} of {label!r}")

    def release(self):
        (self.folder / "released").touch()

    def wait_until_idle(self):
        """Wait until every tool that began has returned, or died with its process."""
        wait_for(self._idle, "the tools to end")

    def _idle(self):
        with (self.folder / "executions").open() as log:
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True
