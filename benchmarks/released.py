"""The released commit, as a side to compare with. It runs on this environment's libraries."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import product

COMMIT = "1fa891a"
NAME = "release 0.1.0"
_ROOT = product.HERE.parent
_PACKAGES = {
    "stepwell": ".",
    "stepwell_api": "api",
    "stepwell_worker": "worker",
    "stepwell_store": "store",
}


def variables() -> dict[str, str]:
    """The environment in which `python -m stepwell` is the release."""
    folder = _ROOT / ".tools" / f"released-{COMMIT}"
    if not folder.exists():
        _extract(folder)
    found = {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in _PACKAGES.values())}
    for name in _PACKAGES:
        probe = f"import importlib.util as u; print(u.find_spec('{name}').origin)"
        origin = subprocess.check_output([sys.executable, "-P", "-c", probe], env=found, text=True)
        if not Path(origin.strip()).is_relative_to(folder):
            sys.exit(f"The release's {name} is hidden by {origin}")
    return found


def _extract(folder: Path) -> None:
    archive = subprocess.run(["git", "archive", COMMIT], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"Commit {COMMIT} is needed, so use a full clone: {archive.stderr.decode()}")
    folder.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as partial:
        (tree := Path(partial, "tree")).mkdir()
        subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
        tree.rename(folder)
