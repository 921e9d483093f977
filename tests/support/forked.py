"""`stepwell` in a process that starts with its imports done, which is most of a start's cost.

It is a real process with its own group, signals, environment and exit status. What it cannot show
is the interpreter's own start and exit, so tests of those use `Process` or `subprocess`.
"""

import atexit
import contextlib
import multiprocessing.connection
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

from tests.support import spare_child
from tests.support.process import Process

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])
# These act when the interpreter starts, so a fork cannot take them up.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
# A child would inherit the present one, where `stepwell.local` has left other tests' projects.
_SEARCH_PATH = list(sys.path)


def _enter(cwd, env, search_path):
    sys.path[:] = search_path
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


def _stepwell(arguments):
    if arguments[0] in ("serve", "worker"):
        spare_child.prepare()
    sys.argv[1:] = arguments
    runpy.run_module("stepwell", run_name="__main__")


def _main(arguments, log_path, cwd, env, search_path):
    os.setsid()
    _enter(cwd, env, search_path)
    with log_path.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
            stream.reconfigure(write_through=True)
    _stepwell(arguments)


def _command(arguments, pipes, cwd, env, umask, search_path):
    _enter(cwd, env, search_path)
    os.umask(umask)
    sys.path.insert(0, str(Path.cwd()))  # As `python -m` does.
    for name, pipe in zip(("stdout", "stderr"), pipes, strict=True):
        old = getattr(sys, name)
        with pipe:
            os.dup2(pipe.fileno(), old.fileno())
        # A new stream, since the old one remembers what it was opened on.
        buffering = 1 if name == "stderr" else -1
        new = os.fdopen(old.fileno(), "w", buffering, old.encoding, old.errors, closefd=False)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    try:
        _stepwell(arguments)
    finally:
        atexit._run_exitfuncs()


def run(arguments, *, cwd=None, env, text=False, **options):
    """`subprocess.run` for `stepwell`, with its output captured. Forked where that is the same."""
    arguments = list(map(os.fspath, arguments))
    changed = {name for name, _ in env.items() ^ os.environ.items()} - {"PYTHONDONTWRITEBYTECODE"}
    if options or not arguments or any(name.startswith(_READ_AT_START) for name in changed):
        command = [sys.executable, "-m", "stepwell", *arguments]
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=text, **options)
    ours, theirs = zip(*(_context.Pipe(duplex=False) for _ in range(2)), strict=True)
    os.umask(umask := os.umask(0o022))
    child = _context.Process(
        target=_command, args=(arguments, theirs, cwd or ".", env, umask, _SEARCH_PATH)
    )
    child.start()
    for pipe in theirs:
        pipe.close()
    try:
        output = _drain(ours)
        child.join()
    finally:
        child.kill()
    output = [each.decode() for each in output] if text else output
    return subprocess.CompletedProcess(arguments, child.exitcode, *output)


def _drain(pipes):
    chunks = {pipe: [] for pipe in pipes}
    while unfinished := [pipe for pipe in pipes if not pipe.closed]:
        for pipe in multiprocessing.connection.wait(unfinished):
            chunks[pipe].append(os.read(pipe.fileno(), 65536))
            if not chunks[pipe][-1]:
                pipe.close()
    return [b"".join(each) for each in chunks.values()]


class Forked(Process):
    """Its `command` is the arguments of `stepwell`."""

    def _start(self, command, cwd, env):
        self._child = _context.Process(
            target=_main, args=(command, self.log_path, cwd, env, _SEARCH_PATH)
        )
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
