"""Stepwell, its last release and DBOS in turn, each with a new database every round."""

import json
import os
import secrets
import shutil
import signal
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import load, product, released
from benchmarks.figures import Figure
from benchmarks.sizes import Sizes

PYTHON = product.HERE.parent / ".tools/dbos/bin/python"
_PAIRS = {"embedded": ("SQLite", 10, ("at most", 0.5)), "redis": ("PostgreSQL", 2.5, ("under", 1))}


def against_dbos(sizes: Sizes) -> Iterator[Figure]:
    ours, theirs = {mode: [] for mode in _PAIRS}, {mode: [] for mode in _PAIRS}
    earlier, release = {mode: [] for mode in _PAIRS}, released.variables()
    with postgres() as server:
        for turn in range(sizes.rounds):
            for mode in _PAIRS:
                ours[mode].append(load.one_round(mode, sizes))
                url = f"{server}/round{turn}" if mode == "redis" else None
                earlier[mode].append(load.one_round(mode, sizes, release)[0])
                arguments = "run", sizes.seconds, load.idle_runs(sizes)
                theirs[mode].append(on_dbos("dbos_side.py", url, *arguments))
    for mode, (database, times, idle_mark) in _PAIRS.items():
        rates, idle = map(list, zip(*ours[mode], strict=True))
        rounds, name = theirs[mode], load.NAMES[mode]
        by_threads = {n: [each["rates"][n] for each in rounds] for n in rounds[0]["rates"]}
        best = max(by_threads, key=lambda n: statistics.median(by_threads[n]))
        peer = f"DBOS {rounds[0]['version']} on {database}"
        at_best = f"{peer}, {best} thread{'s' * (best != '1')}"
        yield Figure(name, "steps/s", rates, ("at least", times), at_best, by_threads[best])
        gain = ("at least", 1.6) if mode == "redis" else None
        yield Figure(name, "steps/s", rates, gain, released.NAME, earlier[mode])
        peer_idle = [each["idle"] for each in rounds]
        yield Figure(f"{name}, one run alone", "ms a step", idle, idle_mark, peer, peer_idle)


def on_dbos(script: str, url: str | None, *arguments: object) -> dict[str, Any]:
    if not PYTHON.exists():
        sys.exit("DBOS is not installed in .tools/dbos. `make bench` installs it.")
    with product.scratch() as folder:
        url, output = url or f"sqlite:///{folder}/dbos.sqlite", folder / "round.json"
        _run([PYTHON, "-I", product.HERE / script, url, *arguments, output], folder)
        return json.loads(output.read_text())


@contextmanager
def postgres() -> Iterator[str]:
    """A new cluster with default settings. It refuses to run as root, so root uses `nobody`."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = Path(debian[-1] if debian else product.program("initdb")).resolve().parent
    user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
    with product.scratch() as folder:
        password, port = secrets.token_hex(16), product.free_port()
        (folder / "password").write_text(password)
        if user:
            for path in folder, folder / "password":
                shutil.chown(path, "nobody")
        setup = ["-D", "data", "-U", "postgres", "-A", "scram-sha-256", "--pwfile", "password"]
        _run([programs / "initdb", *setup, "-E", "UTF8", "--no-locale"], folder, **user)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        server = [programs / "postgres", "-D", "data", "-k", "", *address]
        probe = [programs / "pg_isready", "-q", "-U", "postgres", *address]
        with product.process(server, folder, signal.SIGINT, **user):
            product.await_start(lambda: subprocess.run(probe).returncode == 0, folder)
            yield f"postgresql://postgres:{password}@127.0.0.1:{port}"


def _run(command: list[object], folder: Path, **more: Any) -> None:
    words, env = list(map(str, command)), product.environment()
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, **more)
    if done.returncode:
        sys.exit(f"{words[0]} failed:\n{done.stderr[-3000:]}")
