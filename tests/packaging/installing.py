"""Environments outside the checkout, which hold Stepwell and its declared dependencies alone."""

import filecmp
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from uv import find_uv_bin

from tests.support.deployment import Deployment
from tests.support.process import Process

ROOT = Path(__file__).parents[2]
UV = find_uv_bin()
SOURCES = {"stepwell": ROOT} | {
    f"stepwell_{part}": ROOT / part for part in ("api", "store", "worker")
}
# Nothing of the checkout, and bytecode is kept so that only the first process compiles it.
ISOLATED = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}


def run(*command, cwd, **variables):
    foreign = ("GIT_", "STEPWELL_", "CELERY_")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
    env = inherited | ISOLATED | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement, folder):
    """Makes an environment in the folder, and gives its folder of programs."""
    run(UV, "venv", "--python", sys.executable, folder, cwd=folder.parent)
    pins = ("--constraint", ROOT / "requirements-dev.txt")
    run(UV, "pip", "install", "--python", folder, *pins, requirement, cwd=folder.parent)
    share_bytecode(folder)
    return folder / "bin"


def share_bytecode(environment):
    """Compiling is most of a first start. Python uses no bytecode whose source is not the same."""
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    shared = Path(sysconfig.get_path("purelib"))
    for folder in [Path(each) for each, _, _ in os.walk(packages)]:
        name = folder.relative_to(packages)
        source = SOURCES.get(name.parts[0]) if name.parts else None
        twin = (source or shared) / name
        if source:
            _copy_dates(twin, folder)
        if any(twin.glob("*.py")):
            (twin / "__pycache__").mkdir(exist_ok=True)  # Whoever imports it first compiles it.
            (folder / "__pycache__").symlink_to(twin / "__pycache__")


def _copy_dates(source, folder):
    """Python knows a source by its date and size, so only an identical file may get the date."""
    names = [file.name for file in folder.glob("*.py")]
    for name in filecmp.cmpfiles(source, folder, names, shallow=False)[0]:
        status = (source / name).stat()
        os.utime(folder / name, ns=(status.st_atime_ns, status.st_mtime_ns))


class InstalledDeployment(Deployment):
    """Its roles are the `stepwell` among `programs`."""

    def __init__(self, folder, broker, *, programs, **options):
        super().__init__(folder, broker, **options)
        self.stepwell = programs / "stepwell"

    def command(self, name, *arguments, env=None):
        log = self.folder / f"{len(self._launched) + 1}-{name}.log"
        env = self.env | ISOLATED | (env or {})
        self.processes[name] = Process([self.stepwell, *arguments], log, cwd=self.folder, env=env)
        self._launched.append(self.processes[name])
        return self.processes[name]
