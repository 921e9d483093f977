import pytest

from tests.support import forked
from tests.support.process import clean_environment
from tests.support.redis_server import RedisServer


@pytest.fixture
def stepwell():
    def run(*arguments):
        return forked.run(list(map(str, arguments)), env=clean_environment(), text=True)

    return run


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server.start()
