"""Starts Stepwell for a benchmark as a user would: its own commands, with default settings."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

MODES = ("embedded", "redis")
HERE = Path(__file__).parent


class Stepwell(httpx.Client):
    """A client that also knows the server's files and processes."""

    api: psutil.Process
    redis_port: int
    ready_seconds: float

    def __init__(
        self, port: int, folder: Path, stack: ExitStack, variables: dict[str, str], project: Path
    ) -> None:
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False)
        self.folder, self.db, self._stack = folder, folder / "stepwell.db", stack
        self._variables, self._project = variables, project
        self.started: list[psutil.Process] = []

    def read(self, route: str, /, **query: Any) -> Any:
        return _accepted(self.get(route, params=query))

    def create(self, route: str, /, **body: Any) -> Any:
        return _accepted(self.post(route, json=body))

    def start(self, role: str, *flags: object) -> psutil.Process:
        command = [sys.executable, "-m", "stepwell", role, "--project", self._project, *flags]
        if role != "serve":
            command += ["--broker", f"redis://127.0.0.1:{self.redis_port}/0"]
        return self.launch(command)

    def launch(self, command: list[object]) -> psutil.Process:
        started = process(command, self.folder, variables=self._variables)
        self.started.append(self._stack.enter_context(started))
        return self.started[-1]

    def processes(self) -> list[psutil.Process]:
        """Every role, its children, and Redis."""
        return [each for role in self.started for each in (role, *role.children(recursive=True))]

    def memory(self) -> int:
        return sum(each.memory_info().rss for each in self.processes())

    def processor_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:4]) for each in self.processes())

    def peak_memory(self) -> int:
        """The sum of each process's own peak, as Linux keeps it. Samples could miss one."""
        if "worker.died" in (self.folder / "output.log").read_text():
            sys.exit("A worker's process died, and its peak is lost with it.")
        return sum(map(peak_of, self.processes()))


def peak_of(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024


@contextmanager
def running(
    mode: str,
    *flags: object,
    worker: bool = True,
    variables: dict[str, str] | None = None,
    project: Path = HERE / "project",
) -> Iterator[Stepwell]:
    """A healthy Stepwell with a new database, which is removed afterwards."""
    with scratch() as folder, ExitStack() as stack:
        port, started = free_port(), time.perf_counter()
        app = stack.enter_context(Stepwell(port, folder, stack, variables or {}, project))
        if mode == "embedded":
            started = time.perf_counter()
            app.api = app.start("serve", "--db", app.db, "--port", port, *flags)
        else:
            app.redis_port = free_port()
            redis = [program("redis-server"), "--bind", "127.0.0.1", "--save", ""]
            app.launch([*redis, "--port", app.redis_port])
            app.start("writer", "--db", app.db)
            app.api = app.start("api", "--db", app.db, "--port", port)
            if worker:
                app.start("worker", *flags)
        await_start(lambda: answers(app, "/health"), folder)
        app.ready_seconds = time.perf_counter() - started
        yield app


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="stepwell-bench-") as folder:
        yield Path(folder)


@contextmanager
def process(
    command: list[object],
    folder: Path,
    stop: int = signal.SIGTERM,
    variables: dict[str, str] | None = None,
    **more: Any,
) -> Iterator[psutil.Process]:
    env = environment() | (variables or {})
    with (folder / "output.log").open("ab") as log:
        child = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=env, stdout=log, stderr=log, **more
        )
    try:
        yield psutil.Process(child.pid)
    finally:
        child.send_signal(stop)
        try:
            child.wait(40)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def environment() -> dict[str, str]:
    """Without the variables that change defaults, or point at somebody's real servers."""
    foreign = ("STEPWELL_", "CELERY_", "DBOS", "PG", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)}


def await_start(is_ready: Callable[[], bool], folder: Path) -> None:
    deadline = time.monotonic() + 60
    while not is_ready():
        if time.monotonic() > deadline:
            sys.exit(f"A server did not start:\n{(folder / 'output.log').read_text()}")
        time.sleep(0.02)


def answers(http: httpx.Client, route: str) -> bool:
    with suppress(httpx.TransportError):
        return http.get(route).is_success
    return False


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not on PATH. `make bench` installs it.")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _accepted(answer: httpx.Response) -> Any:
    if not answer.is_success:
        sys.exit(f"{answer.url} answered {answer.status_code}: {answer.text}")
    return answer.json()
