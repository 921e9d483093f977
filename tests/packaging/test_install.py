"""Stepwell installed outside the checkout, with its declared dependencies and no others."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from uv import find_uv_bin

from tests.support.process import Process, free_port
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
UV = find_uv_bin()

# A first run downloads every dependency.
pytestmark = pytest.mark.timeout(400)


def call(*command, cwd):
    foreign = ("GIT_", "PYTHONPATH", "STEPWELL_")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
    done = subprocess.run(command, cwd=cwd, env=inherited, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it would be committed, so that an ignored file cannot hide a gap."""
    folder = tmp_path_factory.mktemp("repository")
    listing = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    call("git", "init", cwd=folder)
    call("git", "add", ".", cwd=folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    call("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=folder)
    return folder


@pytest.fixture
def wheel(repository, tmp_path):
    # By way of the source distribution, which is thereby shown to be complete too.
    call(UV, "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", cwd=repository)
    return next((tmp_path / "dist").glob("*.whl"))


@pytest.fixture
def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize(
    ("source", "command"),
    [("wheel", ["stepwell"]), ("git_url", ["python", "-m", "stepwell"])],
    ids=["wheel", "git-url"],
)
def test_the_demo_runs_beside_a_users_own_modules(source, command, request, tmp_path):
    programs = tmp_path / "environment/bin"
    call(UV, "venv", "--python", sys.executable, programs.parent, cwd=tmp_path)
    install = (UV, "pip", "install", "--python", programs / "python")
    pins = ("--constraint", ROOT / "requirements-dev.txt")
    call(*install, *pins, request.getfixturevalue(source), cwd=tmp_path)
    folder = tmp_path / "theirs"
    folder.mkdir()
    theirs = ["api.py", "store.py", "tools.py", "worker.py"]
    for name in theirs:
        (folder / name).write_text(f"raise SystemExit('{name} was imported')\n")

    output = call(programs / command[0], *command[1:], "demo", cwd=folder)

    assert output.count("run.completed") == 2
    assert "+North leads the quarter." in output
    assert sorted(entry.name for entry in folder.iterdir()) == theirs
    if source == "wheel":
        check_a_new_project(programs / "stepwell", tmp_path / "empty")
        check_the_viewer(programs / "stepwell", tmp_path / "empty")


def check_a_new_project(stepwell, folder):
    folder.mkdir()
    call(stepwell, "init", cwd=folder)
    assert '{"tasks": 1}' in call(stepwell, "run", "script.json", "--thread=t", cwd=folder)
    assert call(stepwell, "ls", "--thread=t", cwd=folder).startswith("tasks.md\t2\t")
    assert "\n+- Write a tool\n" in call(stepwell, "diff", "tasks.md", "--thread=t", cwd=folder)
    assert (
        call(stepwell, "cat", "tasks.md", "--thread=t", cwd=folder) == "# Tasks\n- Write a tool\n"
    )


def check_the_viewer(stepwell, folder):
    port = free_port()
    command = [stepwell, "serve", "--port", port]
    server = Process(command, folder.parent / "serve.log", cwd=folder, env={"PYTHONPATH": ""})
    try:
        wait_for(lambda: "api.listening" in server.log, "the server to listen")
        page = httpx.get(f"http://127.0.0.1:{port}/", trust_env=False)
        assert page.headers["content-type"].startswith("text/html")
        assets = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)
        assert assets
        for asset in assets:
            assert httpx.get(page.url.join(asset), trust_env=False).status_code == 200
        assert server.stop() == 0
        assert not list(folder.glob(".stepwell/*.server"))
    finally:
        server.kill()
