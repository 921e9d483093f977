"""What a test run does on a machine that lacks the programs which some tests need."""

import subprocess
import sys

import pytest

from tests.packaging.installing import ROOT
from tests.support.process import clean_environment

TESTS = """
import subprocess
import pytest
from tests.support.redis_server import RedisServer

@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    RedisServer(tmp_path_factory.mktemp("redis")).start()

@pytest.fixture
def browser():
    raise AssertionError

@pytest.mark.parametrize("number", [1, 2])
def test_on_redis(redis, number): pass
def test_in_a_browser(browser): pass
def test_with_node(): subprocess.run(["node", "--version"])
def test_with_nothing(): pass
def test_wrong_file(): open("patch")
def test_wrong_path(): subprocess.run(["./patch"])
"""


@pytest.fixture
def run_tests(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    env = clean_environment() | {"PATH": str(tmp_path), "PYTHONPATH": str(ROOT)}
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "pytest", "-p", "tests.missing_programs"]
    return lambda *flags: subprocess.run(
        [*command, *flags], cwd=tmp_path, env=env, capture_output=True, text=True
    )


def test_the_run_passes_and_names_the_tests_and_how_to_install_their_programs(run_tests):
    done = run_tests("-k", "not wrong", "-p", "xdist", "-n", "1")
    assert done.returncode == 0, done.stdout
    ending = done.stdout.partition("tests left out")[2]
    for program, test, count, package in [
        ("redis-server", "test_on_redis", 2, "redis-server"),
        ("chromium", "test_in_a_browser", 1, "chromium"),
        ("node", "test_with_node", 1, "nodejs"),
    ]:
        assert f"{program} is missing:\n  test_some.py: {test}\n" in ending
        advice = f"{program} is missing. Install it with `sudo apt-get install {package}"
        assert f"{count} left out: {advice}" in ending
    assert "1 passed, 4 skipped" in ending


def test_a_missing_file_is_still_a_failure(run_tests):
    assert "2 failed, 5 deselected" in run_tests("-k", "wrong").stdout


@pytest.mark.parametrize(("tests", "status"), [("nothing", 0), ("nothing or node", 1)])
def test_with_no_skips_a_test_left_out_fails_the_run(run_tests, tests, status):
    assert run_tests("--no-skips", "-k", tests, "-p", "xdist", "-n", "1").returncode == status
