"""`stepwell` in a process that starts with its imports done, which is most of a start's cost.

It is a real process with its own group, signals, environment and exit status. What it cannot show
is the interpreter's own start and exit, so tests of those use `Process`.
"""

import contextlib
import multiprocessing
import os
import runpy
import signal
import sys

from tests.support import spare_child
from tests.support.process import Process

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "celery.worker.consumer",
        "kombu.transport.redis",
        "stepwell.cli",
        "stepwell.runtime.http_server",
        "stepwell.runtime.roles",
        "stepwell_api.app",
        "stepwell_worker.tools.builtin.file_tools",
        "stepwell_worker.celery.app",
        "stepwell_worker.celery.workers",
        "stepwell_worker.plans.project",
        "stepwell_worker.process.supervisor",
        "tests.support.forked",
    ]
)


def _main(arguments, log_path, cwd, env):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log_path.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
            stream.reconfigure(write_through=True)
    if arguments[0] in ("serve", "worker"):
        spare_child.prepare()
    sys.argv[1:] = arguments
    runpy.run_module("stepwell", run_name="__main__")


class Forked(Process):
    """Its `command` is the arguments of `stepwell`."""

    def _start(self, command, cwd, env):
        self._child = _context.Process(target=_main, args=(command, self.log_path, cwd, env))
        self._child.start()
        return self._child.pid

    def _status(self, timeout):
        self._child.join(timeout)
        return self._child.exitcode

    def kill(self):
        if self.running:  # it may not have its group yet
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        super().kill()
