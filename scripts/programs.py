"""Finds and installs the programs that the tests and benchmarks run.

`python scripts/programs.py NAME...` installs those that are missing, and exits 1 if one still is.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(__file__).resolve().parents[1] / ".tools"


class Packages(NamedTuple):
    """A program's package in each package manager that has one."""

    apt: str | None
    brew: str | None
    conda: str | None = None
    # The folder of .tools that conda installs it in.
    prefix: str = "conda"


# Any other program's package is taken to have the program's name.
PACKAGES = {
    "chromium": Packages("chromium-headless-shell fonts-liberation", None),
    # Debian 12's docker-compose is version 1, which cannot read our file.
    "docker-compose": Packages(None, "docker-compose", "docker-compose"),
    "litestream": Packages(None, None, "litestream"),
    # Its maths libraries are large, and must not change the versions of other programs' libraries.
    "llama-server": Packages(None, "llama.cpp", "llama.cpp", prefix="llama"),
    "node": Packages("nodejs", "node", "nodejs"),
    "patch": Packages("patch", "gpatch", "patch"),
    "postgres": Packages("postgresql", "postgresql", "postgresql"),
    "redis-cli": Packages("redis-server", "redis", "redis-server"),
    "redis-server": Packages("redis-server", "redis", "redis-server"),
    "weed": Packages(None, "seaweedfs", "seaweedfs"),
}


def find(name: str) -> list[str] | None:
    """The command that runs the program."""
    if name == "docker-compose":
        for command in (["docker-compose"], ["docker", "compose"]):
            version = _output(*command, "version", "--short")
            if version and not version.startswith("1."):
                return command
        return None
    path = shutil.which(name)
    if name == "chromium":
        # The shell has the same engine, and does not draw a browser's window around each page.
        path = shutil.which("chromium-headless-shell") or path or shutil.which("chromium-browser")
    if name == "postgres":
        path = path or max(map(str, Path("/usr/lib/postgresql").glob("*/bin/postgres")), default="")
    return [path] if path else None


def advice(name: str) -> str:
    """One line that says how to install the program."""
    apt, brew, conda, _ = _packages(name)
    ways = [
        apt and f"`sudo apt-get install {apt}`",
        brew and f"`brew install {brew}`",
        conda and f"`conda install -c conda-forge {conda}`",
        name == "chromium" and "`rm -rf .tools/playwright; make test`, to download it again",
    ]
    return f"{name} is missing. Install it with {' or '.join(filter(None, ways))}."


def install(name: str) -> bool:
    """Tries each way that needs no password, and tells whether the program can then be run."""
    if find(name):
        return True
    for way in (_from_conda, _from_apt, _from_playwright):
        way(name)
        if find(name):
            return True
    return False


def _from_conda(name: str) -> None:
    packages = _packages(name)
    if packages.conda:
        from_conda(packages.conda, packages.prefix)


def from_conda(package: str, folder: str) -> None:
    """Installs it in that folder of .tools, if conda or mamba is at hand."""
    prefix = TOOLS / folder
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        print(f"Installing {package} from conda-forge in .tools/{folder} ...", flush=True)
        verb = "install" if (prefix / "conda-meta").is_dir() else "create"
        channel = ("--override-channels", "--channel", "conda-forge")
        _attempt(conda, verb, "--yes", "--quiet", "--prefix", str(prefix), *channel, package)


def _from_apt(name: str) -> None:
    packages = _packages(name).apt
    if packages and os.geteuid() == 0 and shutil.which("apt-get"):
        print(f"Installing {packages} with apt-get ...", flush=True)
        _attempt("apt-get", "update", "-qq")
        command = ("apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages.split())
        _attempt(*command, DEBIAN_FRONTEND="noninteractive")


def _from_playwright(name: str) -> None:
    if name != "chromium":
        return
    from playwright.sync_api import sync_playwright

    folder = TOOLS / "playwright"
    os.environ["PLAYWRIGHT_BROWSERS_PATH"] = str(folder)
    if not folder.exists():  # Only once, since a silent network takes half a minute to fail.
        print("Installing chromium with Playwright in .tools/playwright ...", flush=True)
        folder.mkdir(parents=True)
        command = (sys.executable, "-m", "playwright", "install", "--no-shell", "chromium")
        _attempt(*command, PLAYWRIGHT_DOWNLOAD_CONNECTION_TIMEOUT="5000")
    with sync_playwright() as playwright:
        browser = playwright.chromium.executable_path
    # On Linux it needs system libraries, which the download does not bring.
    if _output(browser, "--version"):
        launcher = TOOLS / "bin/chromium"
        launcher.parent.mkdir(exist_ok=True)
        launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(browser)} "$@"\n')
        launcher.chmod(0o755)


def _packages(name: str) -> Packages:
    return PACKAGES.get(name, Packages(name, name, name))


def _attempt(*command: str, **variables: str) -> None:
    done = subprocess.run(
        command,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode != 0:
        TOOLS.mkdir(exist_ok=True)
        with (TOOLS / "install.log").open("ab") as log:
            log.write(done.stdout)
        print("That failed: see .tools/install.log.", flush=True)


def _output(*command: str) -> str | None:
    if not shutil.which(command[0]):
        return None
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else None


if __name__ == "__main__":
    missing = [name for name in sys.argv[1:] if not install(name)]
    sys.exit("\n".join(map(advice, missing)) or None)
