"""Fixtures for tests that run Stepwell as processes."""

import contextlib
import functools
import gc
import itertools

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.deployment import MODES, Deployment  # noqa: E402
from tests.support.probe import Probe  # noqa: E402
from tests.support.redis_server import RedisServer  # noqa: E402
from tests.support.seaweed import Seaweed  # noqa: E402

pytest_plugins = ["tests.object_store"]

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

_TURNS = {"faults": -3, "packaging": -2, "history": -1, "system": -1, "store": 1, "unit": 2}

gc.set_threshold(10_000)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """In parallel, start the longest files first, so that no core is idle at the end."""
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: _TURNS.get(item.path.parent.name, 0))


def pytest_collection_finish():
    gc.freeze()  # The collector need not scan pandas, Playwright and the models' SDKs again.


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared by all tests, each on its own namespace. To kill or wipe one, start your own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.start()


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """Shared by all tests, each under its own prefix. One that stops it must start it again."""
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server.start()


@pytest.fixture(scope="session", params=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def broker(request, mode):
    """The broker's URL in this mode: None when embedded."""
    return request.getfixturevalue("redis_server").url if mode == "distributed" else None


@pytest.fixture(scope="session")
def shared_deployments(tmp_path_factory):
    """One for each broker. pytest alone would start them again whenever the mode changes."""
    with _Deployments(tmp_path_factory.mktemp("shared")) as deployments:
        yield functools.cache(lambda broker: deployments(broker, cold=True).start())


@pytest.fixture(scope="session")
def deployment(shared_deployments, broker):
    """The sample project with default settings, shared: do not stop its processes."""
    return shared_deployments(broker)


@pytest.fixture(scope="session")
def api(deployment):
    return deployment.api


@pytest.fixture
def thread(api):
    return api.thread()


@pytest.fixture
def probe(tmp_path):
    probe = Probe(tmp_path / "probe")
    yield probe
    probe.release()  # a failed test must not keep a shared worker's slot


class _Deployments(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folders = (folder / f"deployment-{number}" for number in itertools.count(1))
        self._made = []

    def __call__(self, broker=None, *, kind=Deployment, **options):
        self._made.append(self.enter_context(kind(next(self._folders), broker, **options)))
        return self._made[-1]

    def log_tails(self):
        return "\n".join(deployment.log_tails() for deployment in self._made)


@pytest.fixture
def deploy(tmp_path):
    """`deploy(broker, **options)` gives a `Deployment` for this test alone, not yet started."""
    with _Deployments(tmp_path) as deployments:
        yield deployments


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the servers' logs beside a failure."""
    report = yield
    if report.failed:
        for value in (getattr(item, "funcargs", None) or {}).values():
            if isinstance(value, Deployment | _Deployments):
                report.sections.append(("Stepwell's logs", value.log_tails()))
    return report
