"""The `stepwell` command, as a person runs it."""

import contextlib
import json
import os
import pty
import subprocess
import sys

from tests.support import forked
from tests.support.process import clean_environment

COMMAND = [sys.executable, "-m", "stepwell"]


class Shell:
    def __init__(self, folder, **variables):
        self.folder = folder
        self.env = clean_environment() | {"PYTHONDONTWRITEBYTECODE": "", "NO_COLOR": ""} | variables

    def __call__(self, *arguments, status=0, **options):
        done = forked.run(arguments, cwd=self.folder, env=self.env, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert b"Traceback" not in done.stderr
        return done

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def on_terminal(self, *arguments):
        ours, theirs = pty.openpty()
        env, shown = self.env | {"TERM": "xterm"}, b""
        with subprocess.Popen(
            [*COMMAND, *arguments], cwd=self.folder, env=env, stdout=theirs, stderr=theirs
        ):
            os.close(theirs)
            with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed.
                while chunk := os.read(ours, 65536):
                    shown += chunk
        os.close(ours)
        return shown.decode()
