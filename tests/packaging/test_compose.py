"""docker-compose.yml as Compose reads it, and its commands run as processes, with no engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support.api import Api
from tests.support.process import Process, clean_environment, free_port
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_VARIABLES = dict(re.findall(r"(STEPWELL_\w+)=(\S+)", DOCKERFILE))
ROLES = ("writer", "api", "worker")


TOKEN = "compose-test-token"


def read_file(**variables):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*compose, "--env-file", os.devnull, "config", "--format", "json"]
    env = clean_environment() | variables
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True)


@pytest.fixture(scope="module")
def services():
    done = read_file(STEPWELL_TOKEN=TOKEN)
    assert done.returncode == 0, f"`make test` installs Compose's client. {done.stderr.decode()}"
    return json.loads(done.stdout)["services"]


def test_it_asks_for_a_token_and_gives_it_to_the_api_alone(services):
    done = read_file()
    assert done.returncode != 0
    assert b"STEPWELL_TOKEN" in done.stderr
    assert [name for name, service in services.items() if TOKEN in str(service)] == ["api"]


def test_only_the_api_is_published_and_only_on_loopback(services):
    ports = [
        (name, port["host_ip"], port["published"], port["target"])
        for name, service in services.items()
        for port in service.get("ports", [])
    ]
    assert ports == [("api", "127.0.0.1", "8787", 8787)]


def test_the_database_is_on_a_named_volume_that_workers_do_not_get(services):
    mounts = {
        name: (mount["type"], mount["source"])
        for name, service in services.items()
        for mount in service.get("volumes", [])
        if Path(IMAGE_VARIABLES["STEPWELL_DB"]).is_relative_to(mount["target"])
    }
    assert mounts == {"writer": ("volume", "data"), "api": ("volume", "data")}


def test_nothing_runs_as_root(services):
    image_user = re.findall(r"^USER (\S+)", DOCKERFILE, re.MULTILINE)[-1]
    users = {name: service.get("user", image_user) for name, service in services.items()}
    assert users == {"redis": "redis"} | dict.fromkeys(ROLES, "10001")


class Containers(ExitStack):
    """Stands in for the engine: it moves mounts, host names and ports to this machine's."""

    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder = services, folder
        self.redis_port, self.api_port = free_port(), free_port()
        self.processes = []

    def start(self, name):
        command = self.services[name]["command"]
        if name == "redis":
            command = [*command, "--bind", "127.0.0.1", "--port", self.redis_port]
        log = self.folder / f"{len(self.processes)}-{name}.log"
        process = Process(command, log, cwd=self.folder, env=self._variables(name))
        self.callback(process.kill)
        self.processes.append(process)
        return process

    def health(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        if name == "redis":
            command[1:1] = ["-p", str(self.redis_port)]
        variables = clean_environment() | self._variables(name)
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def wait_until_healthy(self, name):
        def healthy():
            for process in self.processes:
                assert process.running, process.log
            return self.health(name).returncode == 0

        wait_for(healthy, f"{name} to be healthy")

    def _variables(self, name):
        service = self.services[name]
        moves = {"//redis:6379": f"//127.0.0.1:{self.redis_port}"}
        for mount in service.get("volumes", []):
            place = self.folder / mount["source"]  # a bind mount's source is absolute
            place.mkdir(exist_ok=True)
            moves[mount["target"]] = str(place)
        pattern = re.compile("|".join(map(re.escape, moves)))
        variables = IMAGE_VARIABLES | service.get("environment", {})
        return {
            key: pattern.sub(lambda m: moves[m[0]], text) for key, text in variables.items()
        } | {
            "STEPWELL_PORT": str(self.api_port),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }


def test_its_commands_serve_the_quickstart_and_its_health_checks_tell(services, tmp_path):
    script = [
        {"type": "artifact.write", "files": [{"path": "in.txt", "content": "up up away"}]},
        {"type": "tool.call", "toolName": "count_words", "arguments": {"source": "in.txt"}},
    ]
    with Containers(services, tmp_path) as containers:
        containers.start("redis")
        containers.wait_until_healthy("redis")
        roles = [containers.start(name) for name in (*ROLES, "worker")]
        for name in ROLES:
            containers.wait_until_healthy(name)

        with closing(Api(f"http://127.0.0.1:{containers.api_port}")) as api:
            assert api.get("/v1/runs").status_code == 401
            api.http.headers["Authorization"] = f"Bearer {TOKEN}"
            run = api.run(*script)
            assert api.workspace(run).export("counts.md") == b"- up: 2\n- away: 1\n"
        assert (tmp_path / "data/stepwell.db").exists()

        assert [process.stop() for process in reversed(roles)] == [0, 0, 0, 0]
        for name in ROLES:
            check = containers.health(name)
            assert (name, check.returncode, check.stderr[:7]) == (name, 1, "error: ")
