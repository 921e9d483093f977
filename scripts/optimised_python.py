"""Prints the path of a profile-optimised build of this version of Python, from conda-forge.

It prints this Python's own path if that is such a build, or if no other can be had.
"""

import contextlib
import sys
import sysconfig

from programs import TOOLS, from_conda


def choose() -> str:
    if "--enable-optimizations" in (sysconfig.get_config_var("CONFIG_ARGS") or ""):
        return sys.executable
    version = sysconfig.get_python_version()
    python = TOOLS / f"python/bin/python{version}"
    if not python.exists():
        with contextlib.redirect_stdout(sys.stderr):
            from_conda(f"python={version}", "python")
    return str(python) if python.exists() else sys.executable


if __name__ == "__main__":
    print(choose())
