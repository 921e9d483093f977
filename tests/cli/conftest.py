import uuid

import pytest

from stepwell import Client
from tests.support.deployment import Deployment
from tests.support.parked import WORKFLOWS
from tests.support.shell import Shell

TOKEN = "a-token-for-the-shell"
SETTINGS = """
[artifacts]
extra_tools = ["delete_file"]
max_file_bytes = 10_000_000
[approvals]
paths = ["contracts/**"]
"""
TOOLS = """
import logging, pathlib, time
from stepwell import ToolError, tool

print("importing")

@tool
def need(file: str) -> str:
    print("working")
    if not pathlib.Path(file).exists():
        raise ToolError("Not \\x1b[2Jyet.", code="need.missing")
    return "found"

@tool
def hold(file: str) -> str:
    while not pathlib.Path(file).exists():
        time.sleep(0.02)
    return "released"

@tool
def look_up() -> str:
    logging.getLogger("shop").warning("[red]\\x1b[2Jone\\rtwo\\nthree")
    return {}["missing"]

@tool(rate="1/h")
def hourly() -> None:
    pass
"""


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    options = {
        "settings": SETTINGS,
        "files": {"tools.py": TOOLS + WORKFLOWS},
        "env": {"STEPWELL_TOKEN": TOKEN},
    }
    with Deployment(tmp_path_factory.mktemp("cli"), **options) as deployment:
        deployment.start().wait_for_log("serve", "api.listening")
        yield deployment


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url, token=TOKEN) as client:
        yield client


@pytest.fixture
def sh(server):
    """In the project of a running server, which commands have to find by themselves."""
    return Shell(server.project, STEPWELL_TOKEN=TOKEN)


@pytest.fixture
def alone(tmp_path):
    """In a project that has no server."""
    (tmp_path / "project").mkdir()
    (tmp_path / "project/tools.py").write_text(TOOLS)
    return Shell(tmp_path / "project")


@pytest.fixture
def name():
    return f"thread-{uuid.uuid4().hex[:8]}"
