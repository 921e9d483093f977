import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.main import get_command

from stepwell.cli import app
from stepwell.config.settings import ProjectSettings, load_settings

MANUAL = (Path(__file__).parents[2] / "docs/configuration.md").read_text()


def stepwell(*arguments, **variables):
    command = [sys.executable, "-m", "stepwell", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_the_version_is_the_packages():
    assert stepwell("--version").stdout == f"stepwell {version('stepwell')}\n"


def test_help_loads_none_of_the_engine():
    done = stepwell("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "serve" in done.stdout
    assert "typer" in imported
    assert not imported & {"apsw", "celery", "httpx", "pydantic", "redis", "starlette"}


def test_a_refusal_is_one_plain_line(tmp_path):
    done = stepwell("serve", "--project", tmp_path / "no\n\x1b[2Jsuch")
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: config.invalid: ")
    assert r"no\n\x1b[2Jsuch is not a folder" in line


def test_a_flag_overrides_its_variable():
    assert "70000 is out of range" in stepwell("serve", STEPWELL_PORT="70000").stderr
    assert "80000 is out" in stepwell("serve", "--port=80000", STEPWELL_PORT="70000").stderr


def test_a_worker_takes_no_database():
    done = stepwell("worker", "--db", "any.db")
    assert done.returncode == 2
    assert "--db" in done.stderr


@pytest.mark.parametrize("role", ["serve", "api", "writer", "worker"])
def test_the_manual_lists_exactly_each_roles_flags(role):
    rows = re.findall(r"^\| `(--[\w-]+)` \| `(\w+)` \|[^|]+\| ([^|]+) \|", MANUAL, re.MULTILINE)
    listed = {flag: name for flag, name, roles in rows if roles == "all" or role in roles}
    options = get_command(app).commands[role].params
    assert listed == {option.opts[0]: option.envvar for option in options}


def test_the_manuals_settings_are_the_defaults(tmp_path):
    (tmp_path / "stepwell.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert load_settings(tmp_path) == ProjectSettings(tools=["tools"])
