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

import httpx
import psutil
import pytest

from stepwell.config.options import Options
from tests.missing_programs import require
from tests.packaging.image import DOCKERFILE, build
from tests.packaging.installing import ISOLATED, ROOT
from tests.support.api import Api, body
from tests.support.deployment import SAMPLE_TOOLS
from tests.support.process import Process, clean_environment, free_port
from tests.support.providers import KEY, KEYS, Provider, Reply
from tests.support.steps import MIB, call, sha256
from tests.support.waiting import wait_for

IMAGE_VARIABLES = dict(re.findall(r"(STEPWELL_\w+)=(\S+)", DOCKERFILE))
ROLES = ("writer", "api", "worker")
READY = {"writer": "writer.ready", "api": "api.listening", "worker": "worker.ready"}
READY["objects"] = "Start Seaweed S3 API Server"
TOKEN = "compose-test-token"
KEY_NAMES = [*KEYS, "GEMINI_API_KEY"]
SECRET = "compose-objects-7f3a"
STORAGE = {"COMPOSE_PROFILES": "storage", "STEPWELL_OBJECTS_SECRET": SECRET}
MANUAL = (ROOT / "docs/compose.md").read_text()
WEED_PORTS = {"master": 9333, "volume": 8080, "filer": 8888, "s3": 8333}


def read_file(**variables):
    command = [*require("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    unwanted = {*KEY_NAMES, "COMPOSE_PROFILES", "LITESTREAM_REPLICA_URL"}
    env = {k: v for k, v in clean_environment().items() if k not in unwanted} | variables
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True)


def read_services(**variables):
    done = read_file(STEPWELL_TOKEN=TOKEN, **variables)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def services():
    return read_services()


@pytest.fixture(scope="module")
def all_services():
    return read_services(**STORAGE)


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


def test_only_the_api_is_published_and_only_on_loopback(all_services):
    ports = [
        (name, port["host_ip"], port["published"], port["target"])
        for name, service in all_services.items()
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


def test_nothing_runs_as_root(all_services):
    image_user = re.findall(r"^USER (\S+)", DOCKERFILE, re.MULTILINE)[-1]
    users = {name: service.get("user", image_user) for name, service in all_services.items()}
    ours = dict.fromkeys([*ROLES, "litestream"], "10001")
    assert users == {"redis": "redis", "objects": "seaweed"} | ours
    assert all("user" in service for service in all_services.values() if "image" in service)


def test_without_the_profile_there_is_no_object_store_and_no_key():
    services = read_services(AWS_ACCESS_KEY_ID="the-shells-own", AWS_SECRET_ACCESS_KEY="own")
    assert set(services) == {"redis", *ROLES}
    assert "AWS_" not in str(services)


def test_the_object_store_does_not_start_without_a_secret(tmp_path):
    with Containers(read_services(COMPOSE_PROFILES="storage"), tmp_path) as containers:
        objects = containers.start("objects")
        assert objects.wait() != 0
        assert "set STEPWELL_OBJECTS_SECRET" in objects.log


class Containers(ExitStack):
    """Stands in for the engine: it moves mounts, host names and ports to this machine's."""

    def __init__(self, services, folder, programs=Path(sys.executable).parent):
        super().__init__()
        require("redis-server")
        self.services, self.folder, self.programs = services, folder, programs
        self.redis_port, self.api_port = free_port(), free_port()
        self.weed_ports = {name: free_port() for name in WEED_PORTS}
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

    def up_in_order(self):
        """As `docker compose up` has it: a service waits for the health that it asks for."""
        for name in TopologicalSorter(self._needs()).static_order():
            for needed, how in self._needs()[name].items():
                if how["condition"] == "service_healthy":
                    self.wait_until_healthy(needed)
            self.start(name)
        for name in ROLES:
            self.wait_until_healthy(name)
        return self._latest

    def stopping_order(self):
        """As `docker compose down` has it: a service stops once all that depend on it have."""
        order = TopologicalSorter()
        for name, needs in self._needs().items():
            for needed in needs:
                order.add(needed, name)
        order.prepare()
        while names := order.get_ready():
            yield names
            order.done(*names)

    def start(self, name, command=None):
        service = self.services[name]
        command = command or (service.get("entrypoint") or []) + (service.get("command") or [])
        # `config` leaves a literal $ doubled.
        command = [self._moved(name, word.replace("$$", "$")) for word in command]
        if name == "redis":
            command += ["--bind", "127.0.0.1", "--port", self.redis_port]
        if name == "objects":
            for part, port in self.weed_ports.items():
                command += [f"-{part}.port={port}", f"-{part}.port.grpc={free_port()}"]
            command += ["-s3.ip.bind=127.0.0.1", "-volume.minFreeSpace=0"]
            command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        log = self.folder / f"{len(self.processes)}-{name}.log"
        process = Process(command, log, cwd=self.folder, env=self._variables(name))
        self.callback(process.kill)
        self.processes.append(process)
        self._latest[name] = process
        return process

    def health(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        if kind != "CMD":
            assert kind == "CMD-SHELL"
            command = ["sh", "-c", self._moved(name, *command)]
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

    def _needs(self):
        """One that is not required may be in a profile that is off."""
        return {
            name: {
                needed: how
                for needed, how in service.get("depends_on", {}).items()
                if how["required"] or needed in self.services
            }
            for name, service in self.services.items()
        }

    def _moved(self, name, text):
        moves = {"//redis:6379": f"//127.0.0.1:{self.redis_port}"}
        moves["//objects:8333"] = f"//127.0.0.1:{self.weed_ports['s3']}"
        for part, port in WEED_PORTS.items():
            moves[f"//127.0.0.1:{port}"] = f"//127.0.0.1:{self.weed_ports[part]}"
        for mount in self.services[name].get("volumes", []):
            place = self.folder / mount["source"]  # a bind mount's source is absolute
            if mount["type"] == "volume":
                place.mkdir(exist_ok=True)
            moves[mount["target"]] = str(place)
        return re.sub("|".join(map(re.escape, moves)), lambda m: moves[m[0]], text)

    def _variables(self, name):
        service = self.services[name]
        given = {k: v for k, v in service.get("environment", {}).items() if v is not None}
        variables = ISOLATED | dict.fromkeys(KEY_NAMES, "") | IMAGE_VARIABLES | given
        return {key: self._moved(name, text) for key, text in variables.items()} | {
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


@pytest.mark.timeout(200)
def test_the_storage_profile_brings_back_a_large_file_after_the_databases_loss(tmp_path):
    for program in "weed", "litestream", "curl":
        require(program)
    (project := tmp_path / "project").mkdir()
    shutil.copy(ROOT / "tests/large/streaming_tools.py", project / "tools.py")
    (project / "stepwell.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    services = read_services(STEPWELL_PROJECT=str(project), **STORAGE)
    for name in (*ROLES, "litestream"):  # Or it would ask a cloud's metadata address.
        assert services[name]["environment"]["AWS_SECRET_ACCESS_KEY"] == SECRET
    data = os.urandom(3 * MIB)

    with Containers(services, tmp_path) as containers:
        running, api = dict(containers.up_in_order()), containers.api()
        files = api.workspace(thread := api.thread())
        api.completed(body(api.http.put(f"{files.route}/files/a", content=data), 202))
        assert api.output(call("hash_of", path="a"), threadId=thread) == sha256(data)
        bucket = f"http://127.0.0.1:{containers.weed_ports['s3']}/stepwell"
        assert httpx.get(bucket, trust_env=False).status_code == 403

        # The script has taken its snapshot, and replicates.
        script = psutil.Process(running["litestream"].pid)
        wait_for(lambda: script.name() == "timeout", "Litestream to replicate")
        *others, last = containers.stopping_order()
        assert ("litestream" in others[-1], last) == (True, ("objects",))
        for name in (name for names in others for name in names):
            assert running[name].stop() == 0, running[name].log
        shutil.rmtree(tmp_path / "data")

        restoring = re.findall(
            r"^docker compose run (.*)", MANUAL.replace("\\\n", ""), re.MULTILINE
        )
        assert len(restoring) == 2
        for line in restoring:
            found = re.fullmatch(r"--rm --no-deps (?:--entrypoint (\S+) )?(\S+) (.*)", line)
            done = containers.start(found[2], f"{found[1] or ''} {found[3]}".split())
            assert done.wait() == 0, done.log
        containers.processes = [running["objects"]]
        for name in "redis", "writer", "api":
            containers.start(name)
        containers.wait_until_healthy("api")
        assert files.export("a") == data
    assert (tmp_path / "data/stepwell.db").stat().st_size < MIB


# A first run downloads every dependency.
@pytest.mark.timeout(400)
def test_the_images_packages_run_a_model_and_the_projects_requirements(tmp_path):
    require("redis-server")
    project = tmp_path / "project"
    project.mkdir()
    # Stepwell does not need it, and requirements-dev.txt pins another version.
    (project / "requirements.txt").write_text("iniconfig==2.0.0\n")
    (project / "tools.py").write_text(
        "import iniconfig, obstore, stepwell\n"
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
