import asyncio
import inspect

import pytest

from stepwell import AsyncClient, Client
from tests.client.proxy import FlakyProxy
from tests.support import parked
from tests.support.deployment import Deployment

SETTINGS = '[artifacts]\nmax_file_bytes = 5_000_000\n[approvals]\npaths = ["contracts/**"]'


class Awaited:
    """Drives an AsyncClient from plain code, so that one test serves both clients."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        return self._wrapped(getattr(self._target, name))

    def __call__(self, *args, **options):
        return self._wrapped(self._target(*args, **options))

    def _wrapped(self, value):
        if inspect.iscoroutine(value):
            return self._runner.run(value)
        if inspect.isasyncgen(value):
            return self._items(value)
        if isinstance(value, list):
            return [self._wrapped(item) for item in value]
        return Awaited(value, self._runner)

    def _items(self, items):
        async def take():
            return await anext(items, None)

        while item := self._runner.run(take()):
            yield item


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    made = []
    with asyncio.Runner() as runner:

        def connect(url, **options):
            if request.param == "blocking":
                made.append(Client(url, **options))
            else:
                made.append(Awaited(AsyncClient(url, **options), runner))
            return made[-1]

        yield connect
        for client in made:
            client.close()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """For what does not depend on the mode."""
    with Deployment(
        tmp_path_factory.mktemp("client"), files=parked.FILES, settings=SETTINGS
    ) as shared:
        yield shared.start()


@pytest.fixture
def client(connect, server):
    return connect(server.url)


@pytest.fixture
def proxy(server):
    with FlakyProxy(server.port) as proxy:
        yield proxy
