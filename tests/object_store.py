"""A pytest plugin: with `--object-store`, tests' projects keep their streamed files on SeaweedFS.

That is so for every `Deployment` and `stepwell.local`. The run ends by saying how many objects each
file of tests wrote, since a test that streams nothing passes just the same.
"""

from collections import Counter

import pytest

from stepwell.config.settings import StorageSettings, load_settings
from tests.support import process
from tests.support.deployment import Deployment

_variables = {}


def pytest_addoption(parser):
    parser.addoption(
        "--object-store", action="store_true", help="give projects a [storage] on SeaweedFS"
    )


def pytest_configure(config):
    """Before tests import it. A command with [storage] and no key would ask a cloud for one."""
    if config.getoption("object_store"):
        clean = process.clean_environment
        process.clean_environment = lambda: clean() | _variables


@pytest.fixture(scope="session", autouse=True)
def _object_store(request):
    if not request.config.getoption("object_store"):
        yield
        return
    seaweed = request.getfixturevalue("seaweed")
    url = seaweed.new_url()

    def with_storage(project):
        settings = load_settings(project)
        return settings.model_copy(update={"storage": settings.storage or StorageSettings(url=url)})

    _variables.update(seaweed.environment)
    request.config.pluginmanager.register(_Count(seaweed.objects(url)))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in seaweed.environment.items():
            patch.setenv(name, value)
        patch.setattr("stepwell.runtime.assembly.load_settings", with_storage)
        patch.setattr(Deployment, "storage_url", url)
        patch.setattr(Deployment, "objects", seaweed.objects(url))
        yield


class _Count:
    def __init__(self, objects):
        self._objects, self._seen = objects, set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item, nextitem):
        if nextitem is None or nextitem.path != item.path:
            names = {each["path"] for page in self._objects.list() for each in page}
            new = {name for name in names - self._seen if "-upl_" in name}
            item.user_properties.append(("objects", len(new)))
            self._seen |= new


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("object_store"):
        return
    counts = Counter()
    for report in terminalreporter.getreports(""):
        if report.when == "teardown":
            file = report.nodeid.partition("::")[0]
            counts[file] += dict(report.user_properties).get("objects", 0)
    terminalreporter.section("objects written")
    for file, count in sorted(counts.items()):
        terminalreporter.write_line(f"{count:6} {file}")
