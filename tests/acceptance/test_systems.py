"""What the operating system and a managed Redis allow."""

import errno
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from stepwell_worker.process import open_files
from tests.support.redis_server import RedisServer
from tests.support.steps import call, write

MANUAL = (Path(__file__).parents[2] / "docs/configuration.md").read_text()

# Libraries are imported first, as they would look for Windows's own modules.
AS_WINDOWS = """
import asyncio, sys, zoneinfo, httpx, pydantic, rich.console, typer
sys.platform = "win32"
sys.modules["fcntl"] = sys.modules["resource"] = None
"""

MANY_FILES = """
import os, resource, stepwell
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1000))

def hoard() -> int:
    return len([os.open(os.devnull, os.O_RDONLY) for _ in range(600)])

with stepwell.local(tools=[hoard]) as client:
    run = client.runs.create([{"type": "tool.call", "toolName": "hoard"}])
    print(client.runs.wait(run.id).result(), resource.getrlimit(resource.RLIMIT_NOFILE))
"""

NO_MORE_FILES = """
import resource, sys
from stepwell_worker.bus.redis_connections import Connections, connect
lines = Connections(connect(sys.argv[1]))
lines.ask("PING")
lines.close()
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try:
    lines.ask("PING")
except Exception as error:
    print(error)
"""


def python(source, *arguments, cwd=None):
    command = [sys.executable, "-c", source, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize("command", ["serve", "runs"])
def test_a_command_on_windows_says_where_stepwell_runs(command, tmp_path):
    done = python(AS_WINDOWS + "from stepwell.cli import main; main()", command, cwd=tmp_path)
    assert done.returncode == 1
    assert re.fullmatch(r"error: system.unsupported: .*Linux and macOS.*WSL.*\n", done.stderr)


def test_on_windows_all_but_local_can_be_imported():
    source = "import stepwell\nfor name in sorted(stepwell.__all__, key='local'.__eq__):\n"
    done = python(AS_WINDOWS + source + "    print(name); getattr(stepwell, name)")
    assert done.stdout.split()[-1] == "local"
    assert done.stderr.splitlines()[-1].startswith("ImportError: Stepwell runs on Linux and macOS")


def test_the_soft_limit_on_open_files_is_raised(tmp_path):
    done = python(MANY_FILES, cwd=tmp_path)
    assert done.stdout == "600 (1000, 1000)\n", done.stderr


def test_redis_is_not_blamed_for_the_limit_on_open_files(redis_server):
    assert "limit of 3 open files" in python(NO_MORE_FILES, redis_server.url).stdout


def test_the_limit_on_open_files_is_found_behind_other_errors():
    error = ConnectionError("All connection attempts failed")
    assert open_files.exhaustion(error) is None
    error.__cause__ = ExceptionGroup("", [error, OSError(errno.EMFILE, "Too many open files")])
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    assert f"limit of {limit} open files" in open_files.exhaustion(error)


@pytest.fixture
def with_acl(deploy, tmp_path):
    """Gives a deployment whose user has the manual's rule, less one part, and Redis's admin."""
    with RedisServer(tmp_path / "redis") as server, redis.Redis.from_url(server.url) as admin:
        server.start()

        def make(without=None):
            rule = re.search(r"^ACL SETUSER .*", MANUAL, re.MULTILINE)[0].split()
            admin.execute_command(*(part for part in rule if part != without))
            url = server.url.replace("//", "//stepwell:PASSWORD@").replace("/0", "/1")
            return deploy(url, namespace="stepwell"), admin

        yield make


def test_the_manuals_acl_rule_is_enough(with_acl):
    deployment, admin = with_acl()
    api = deployment.start().api
    api.run(write("a.txt", "text"), call("echo"))
    assert api.get("/metrics").is_success
    for role in reversed(deployment.roles):
        assert deployment.stop(role) == 0
    assert admin.acl_log() == []
    admin.select(1)
    assert admin.xlen("stepwell:events")


@pytest.mark.parametrize("missing", ["&stepwell:*", "~stepwell:*"])
def test_a_missing_acl_permission_is_named(with_acl, missing):
    deployment, _ = with_acl(without=missing)
    for role in ("writer", "api"):
        deployment.launch(role)
    deployment.wait_for_log("api", missing)
    if missing.startswith("&"):
        deployment.wait_until_healthy()
        deployment.api.submit(call("echo"))
    deployment.wait_for_log("writer", missing)
