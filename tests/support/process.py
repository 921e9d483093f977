"""Child processes that log to a file and leave nothing behind."""

import contextlib
import os
import random
import signal
import socket
import subprocess

import psutil

from tests.support.waiting import PATIENCE, wait_for

_NOT_RUNNING = psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE

# Below the range that kernels hand to outgoing connections, which could otherwise take the port
# of a server that is being restarted.
_PORTS = range(15000, 32000)
_handed_out = set()


def free_port():
    while True:
        port = random.SystemRandom().choice(_PORTS)
        if port in _handed_out:
            continue
        with socket.socket() as trial, contextlib.suppress(OSError):
            trial.bind(("127.0.0.1", port))
            _handed_out.add(port)
            return port


def clean_environment():
    """This process's variables, less those that would send a child to somebody's real servers."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("STEPWELL_", "CELERY_", "AWS_"))
        and not name.lower().endswith("_proxy")
    }


class Process:
    """A program in a process group of its own, so that its children can be ended with it."""

    def __init__(self, command, log_path, *, cwd=None, env=None):
        self.log_path = log_path
        self._killed = False
        log_path.write_bytes(b"")
        self.pid = self._start(list(map(str, command)), cwd, clean_environment() | (env or {}))

    def _start(self, command, cwd, env):
        with self.log_path.open("ab") as log:
            self._popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        return self._popen.pid

    def _status(self, timeout):
        """The exit status, or None if it still runs after `timeout` seconds."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._popen.wait(timeout)

    @property
    def running(self):
        return self._status(0) is None

    @property
    def log(self):
        return self.log_path.read_text(encoding="utf-8", errors="replace")

    def signal(self, number, *, group=False):
        """Signal the main process, as a supervisor does, or the whole group, as a terminal does."""
        if group:
            os.killpg(self.pid, number)
        elif self.running:
            os.kill(self.pid, number)

    def freeze(self):
        """Stop the group, and wait: until one thread has met the signal, the others run on."""
        self.signal(signal.SIGSTOP, group=True)
        wait_for(self._is_frozen, "the processes to stop")

    def _is_frozen(self):
        main = psutil.Process(self.pid)
        for each in main, *main.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getpgid(each.pid) == self.pid and each.status() not in _NOT_RUNNING:
                    return False
        return True

    def wait(self, timeout=PATIENCE):
        """The exit status, once the main process has ended."""
        if (status := self._status(timeout)) is None:
            raise AssertionError(f"Still running after {timeout} s:\n{self.log}")
        return status

    def stop(self):
        """SIGTERM, then the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        """SIGKILL for the whole group; only once, since the system may then reuse its number."""
        if not self._killed:
            self._killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._status(None)
