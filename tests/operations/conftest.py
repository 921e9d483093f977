import subprocess
import sys

import pytest

from tests.support.process import clean_environment
from tests.support.redis_server import RedisServer


@pytest.fixture
def stepwell():
    def run(*arguments):
        command = [sys.executable, "-m", "stepwell", *map(str, arguments)]
        return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)

    return run


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server.start()
