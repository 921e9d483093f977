"""A pytest plugin: a test whose program is missing is left out, and the run ends by naming it.

That needs nothing of a test that starts the program with `subprocess`, or uses `RedisServer` or the
`browser` fixture. A test whose child starts the program calls `require` first.
"""

import contextlib
import functools
import textwrap
import traceback
from collections import defaultdict

import pytest

from scripts import programs

# For the programs that the plugin cannot see being started, by fixture or by file.
NEEDED_BY = {
    "browser": ["chromium"],
    "test_http_api_page.py": ["bash", "curl"],
}


class MissingProgram(RuntimeError):
    """Not pytest's own skip, since `make faults` uses the same helpers without pytest."""


_find = functools.cache(programs.find)


def require(name):
    """The command that runs the program."""
    if command := _find(name):
        return list(command)
    raise MissingProgram(programs.advice(name))


@contextlib.contextmanager
def _skipping():
    try:
        yield
    except MissingProgram as error:
        pytest.skip(str(error))
    except FileNotFoundError as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        if origin.name == "_execute_child" and "/" not in str(error.filename):
            pytest.skip(programs.advice(error.filename))
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with _skipping():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _skipping():
        return (yield)


def pytest_collection_modifyitems(items):
    for item in items:
        for key in (item.path.name, *item.fixturenames):
            for name in NEEDED_BY.get(key, []):
                if not _find(name):
                    item.add_marker(pytest.mark.skip(programs.advice(name)))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is left out")


def _left_out(config):
    return config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])


def pytest_sessionfinish(session):
    config = session.config
    if config.getoption("no_skips") and session.exitstatus == 0 and _left_out(config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    by_reason = defaultdict(list)
    for report in _left_out(config):
        by_reason[report.longrepr[2].removeprefix("Skipped: ")].append(report.nodeid)
    if not by_reason:
        return
    write = terminalreporter.write_line
    terminalreporter.section("tests left out", yellow=True)
    for reason, tests in sorted(by_reason.items()):
        write(reason.partition(". ")[0].rstrip(".") + ":")
        by_file = defaultdict(set)
        for test in tests:
            file, _, name = test.partition("::")
            by_file[file].add(name.partition("[")[0])
        for file, names in sorted(by_file.items()):
            line = f"{file}: {', '.join(sorted(names))}"
            write(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="      "))
    write("")
    for reason, tests in sorted(by_reason.items()):
        write(f"{len(tests)} left out: {reason}", yellow=True)
    if config.getoption("no_skips"):
        write("With --no-skips, that fails the run.", red=True)
