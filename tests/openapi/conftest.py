import pytest

from stepwell import Client
from tests.support import parked
from tests.support.api import body
from tests.support.deployment import Deployment
from tests.support.providers import KEYS, Provider

TOKEN = "a-token-for-the-described-server"


@pytest.fixture(scope="session")
def provider():
    with Provider() as server:
        yield server


@pytest.fixture(scope="session")
def described(tmp_path_factory, provider):
    """A server of its own, because generated requests delete and prune whatever it holds."""
    env = KEYS | {"STEPWELL_TOKEN": TOKEN, "no_proxy": "*", "NO_PROXY": "*"}
    folder, settings = tmp_path_factory.mktemp("described"), provider.settings("openai")
    with Deployment(folder, settings=settings, env=env, files=parked.FILES) as deployment:
        deployment.start().api.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield deployment


@pytest.fixture(scope="session")
def client(described):
    with Client(described.url, token=TOKEN) as client:
        yield client


@pytest.fixture(scope="session")
def document(described):
    return body(described.api.get("/openapi.json"))
