"""Starts Stepwell for a benchmark as a user would: its own commands, with default settings."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

MODES = ("embedded", "redis")
PROJECT = Path(__file__).parent / "project"


@contextmanager
def running(mode: str, parent: Path | None = None) -> Iterator[httpx.Client]:
    """A client of a healthy Stepwell with a new database in a temporary folder under `parent`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        log = folder / "output.log"
        port = _free_port()
        processes = [
            stack.enter_context(_process(command, log)) for command in _commands(mode, folder, port)
        ]
        http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False)
        stack.enter_context(http)
        deadline = time.monotonic() + 60
        while not _is_healthy(http):
            if time.monotonic() > deadline or any(p.poll() is not None for p in processes):
                sys.exit(f"Stepwell did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield http


def _commands(mode: str, folder: Path, port: int) -> list[list[object]]:
    def stepwell(role: str, *flags: object) -> list[object]:
        return [sys.executable, "-m", "stepwell", role, "--project", PROJECT, *flags]

    db = ("--db", folder / "stepwell.db")
    if mode == "embedded":
        return [stepwell("serve", *db, "--port", port)]
    if not shutil.which("redis-server"):
        sys.exit("redis-server is not on PATH. Run `make bench`, or pass --mode embedded.")
    redis_port = _free_port()
    broker = ("--broker", f"redis://127.0.0.1:{redis_port}/0")
    return [
        ["redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", ""],
        stepwell("writer", *db, *broker),
        stepwell("api", *db, *broker, "--port", port),
        stepwell("worker", *broker),
    ]


@contextmanager
def _process(command: list[object], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("STEPWELL_")}
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), cwd=log.parent, env=environment, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(40)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _is_healthy(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return http.get("/health").is_success
    return False


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
