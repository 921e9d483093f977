import pytest

import stepwell
from tests.models.agent import Agent
from tests.support.providers import ALL_PROVIDERS, KEYS, Provider

TOOLS = '''
import time
from stepwell import Context, tool

@tool
def chart() -> dict:
    """Draw a chart."""
    return {"png": b"\\xff" * 30_000, "notes": "n" * 500_000}

@tool
def total(numbers: list[int], label: str | list[str] = "") -> list:
    return [sum(numbers), label]

@tool
def stall(ctx: Context) -> None:
    while not ctx.cancelled:
        time.sleep(0.01)
'''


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


@pytest.fixture(scope="module")
def clients(tmp_path_factory, server):
    opened = {}

    def client(provider):
        if provider not in opened:
            project = tmp_path_factory.mktemp(provider)
            more = 'instructions = "Be brief."\nmax_turns_per_run = 3'
            (project / "stepwell.toml").write_text(server.settings(provider, more))
            (project / "tools.py").write_text(TOOLS)
            opened[provider] = stepwell.local(project)
        return opened[provider]

    yield client
    for each in opened.values():
        each.close()


@pytest.fixture(params=ALL_PROVIDERS)
def agent(request, clients, server):
    return Agent(clients(request.param), server, request.param)


@pytest.fixture
def openai(clients, server):
    return Agent(clients("openai"), server, "openai")
