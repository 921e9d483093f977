"""docker-compose.yml as Compose reads it, and its commands run as processes, with no engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from stepwell.config.options import Options
from tests.missing_programs import require
from tests.packaging.image import DOCKERFILE, build
from tests.packaging.installing import ISOLATED, ROOT
from tests.support.api import Api, body
from tests.support.deployment import SAMPLE_TOOLS
from tests.support.process import Process, clean_environment, free_port
from tests.support.providers import KEY, KEYS, Provider, Reply
from tests.support.waiting import wait_for

IMAGE_VARIABLES = dict(re.findall(r"(STEPWELL_\w+)=(\S+)", DOCKERFILE))
ROLES = ("writer", "api", "worker")
READY = {"writer": "writer.ready", "api": "api.listening", "worker": "worker.ready"}
TOKEN = "compose-test-token"
KEY_NAMES = [*KEYS, "GEMINI_API_KEY"]


def read_file(**variables):
    command = [*require("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    env = {k: v for k, v in clean_environment().items() if k not in KEY_NAMES} | variables
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True)


def read_services(**variables):
    done = read_file(STEPWELL_TOKEN=TOKEN, **variables)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def services():
    return read_services()


def test_it_asks_for_a_token_and_gives_it_to_the_api_alone(services):
    done = read_file()
    assert done.returncode != 0
    assert b"STEPWELL_TOKEN" in done.stderr
    assert [name for name, service in services.items() if TOKEN in str(service)] == ["api"]


def test_workers_alone_get_the_providers_keys():
    keys = {name: f"secret-{name}" for name in KEY_NAMES}
    services = read_services(**keys)
    assert services["worker"]["environment"].items() >= keys.items()
    assert [name for name, service in services.items() if "secret-" in str(service)] == ["worker"]


def test_a_role_has_longer_to_stop_than_its_steps_have(services):
    for name in ROLES:
        assert int(services[name]["stop_grace_period"].removesuffix("s")) >= Options.grace + 10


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

    def __init__(self, services, folder, programs=Path(sys.executable).parent):
        super().__init__()
        require("redis-server")
        self.services, self.folder, self.programs = services, folder, programs
        self.redis_port, self.api_port = free_port(), free_port()
        self.processes, self._latest = [], {}

    def up(self):
        """Starts one container of each service, and gives them by name."""
        started = {name: self.start(name) for name in self.services}
        for name in self.services:
            self.wait_until_healthy(name)
        return started

    def api(self):
        api = self.enter_context(closing(Api(f"http://127.0.0.1:{self.api_port}")))
        api.http.headers["Authorization"] = f"Bearer {TOKEN}"
        return api

    def stopping_order(self):
        """As `docker compose down` has it: a service stops once all that depend on it have."""
        order = TopologicalSorter()
        for name, service in self.services.items():
            for needed in service.get("depends_on", {}):
                order.add(needed, name)
        order.prepare()
        while names := order.get_ready():
            yield names
            order.done(*names)

    def start(self, name):
        command = self.services[name]["command"]
        if name == "redis":
            command = [*command, "--bind", "127.0.0.1", "--port", self.redis_port]
        log = self.folder / f"{len(self.processes)}-{name}.log"
        process = Process(command, log, cwd=self.folder, env=self._variables(name))
        self.callback(process.kill)
        self.processes.append(process)
        self._latest[name] = process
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
            # Each check starts an interpreter, so none is made before it can pass.
            has_started = READY.get(name, "") in self._latest[name].log
            return has_started and self.health(name).returncode == 0

        wait_for(healthy, f"{name} to be healthy")

    def _variables(self, name):
        service = self.services[name]
        moves = {"//redis:6379": f"//127.0.0.1:{self.redis_port}"}
        for mount in service.get("volumes", []):
            place = self.folder / mount["source"]  # a bind mount's source is absolute
            place.mkdir(exist_ok=True)
            moves[mount["target"]] = str(place)
        pattern = re.compile("|".join(map(re.escape, moves)))
        given = {k: v for k, v in service.get("environment", {}).items() if v is not None}
        variables = ISOLATED | dict.fromkeys(KEY_NAMES, "") | IMAGE_VARIABLES | given
        return {
            key: pattern.sub(lambda m: moves[m[0]], text) for key, text in variables.items()
        } | {
            "STEPWELL_PORT": str(self.api_port),
            "PATH": f"{self.programs}{os.pathsep}{os.environ['PATH']}",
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
            assert api.workspace(run).export("counts/in.txt") == b"3 words"
        assert (tmp_path / "data/stepwell.db").exists()

        assert [process.stop() for process in reversed(roles)] == [0, 0, 0, 0]
        for name in ROLES:
            check = containers.health(name)
            assert (name, check.returncode, check.stderr[:7]) == (name, 1, "error: ")


def test_down_lets_a_step_in_flight_commit(tmp_path, probe):
    (tmp_path / "project").mkdir()
    shutil.copy(SAMPLE_TOOLS, tmp_path / "project/tools.py")
    services = read_services(STEPWELL_PROJECT=str(tmp_path / "project"))
    with Containers(services, tmp_path) as containers:
        running = containers.up()
        run = containers.api().submit(probe.step("busy", hold=True))
        probe.wait_for("busy")
        for names in containers.stopping_order():
            for name in names:
                running[name].signal(signal.SIGTERM)
            # The step outlasts whatever is told to stop along with its worker.
            for name in sorted(names, key=lambda name: name == "worker"):
                if name == "worker":
                    probe.release()
                assert running[name].wait() == 0

    with Containers(services, tmp_path) as containers:
        containers.up()
        containers.api().completed(run)
    assert probe.labels() == ["busy"]


# A first run downloads every dependency.
@pytest.mark.timeout(400)
def test_the_images_packages_run_a_model_and_the_projects_requirements(tmp_path):
    require("redis-server")
    project = tmp_path / "project"
    project.mkdir()
    # Stepwell does not need it, and requirements-dev.txt pins another version.
    (project / "requirements.txt").write_text("iniconfig==2.0.0\n")
    (project / "tools.py").write_text(
        "import iniconfig, stepwell\n"
        "@stepwell.tool\n"
        "def port(ctx: stepwell.Context) -> None:\n"
        "    ctx.artifacts.write('port', iniconfig.IniConfig('', '[a]\\nport = 80')['a']['port'])\n"
    )
    services = read_services(STEPWELL_PROJECT=str(project), OPENAI_API_KEY=KEY)
    programs = build(services["worker"]["build"], tmp_path / "image")

    with Provider() as provider, Containers(services, tmp_path, programs) as containers:
        (project / "stepwell.toml").write_text(provider.settings("openai"))
        provider.will(Reply(calls=[("port", {})]), Reply("Done."))
        containers.up()
        api = containers.api()
        run = api.completed(body(api.post("/v1/runs", {"message": "Go."}), 202))
        assert (run["output"], api.workspace(run).contents()) == ("Done.", {"port": "80"})
        assert provider.headers[0]["Authorization"] == f"Bearer {KEY}"
    shutil.rmtree(tmp_path / "image")
