import pytest

from tests.support.providers import KEYS, Provider


@pytest.fixture(scope="session")
def server():
    with Provider() as provider:
        yield provider


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """Never a developer's own key, and never through a proxy."""
    for name, value in (KEYS | {"no_proxy": "*", "NO_PROXY": "*"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
