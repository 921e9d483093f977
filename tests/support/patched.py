"""`stepwell` with some of its code replaced, to show what happens when that code is at fault."""

import sys

from tests.support.deployment import Deployment
from tests.support.process import Process


class Patched(Deployment):
    """`patch` is Python that the writer's process executes before it starts."""

    def __init__(self, folder, broker, patch, **options):
        super().__init__(folder, broker, **options)
        self._program = patch and f"{patch}\nfrom stepwell.cli import main\nmain()"

    def command(self, name, *arguments, env=None):
        if name != self.writer_role or not self._program:
            return super().command(name, *arguments, env=env)
        process = self.processes[name] = Process(
            [sys.executable, "-P", "-c", self._program, *arguments],
            self.folder / f"{len(self._launched) + 1}-{name}.log",
            cwd=self.folder,
            env=self.env | (env or {}),
        )
        self._launched.append(process)
        return process
