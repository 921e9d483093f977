import contextlib
import functools
from pathlib import Path

import pytest

from tests.support.deployment import Deployment

FILES = {"tools.py": Path(__file__).with_name("streaming_tools.py").read_bytes()}
SETTINGS = '[artifacts]\nmax_file_bytes = 41943040\nextra_tools = ["search_files"]\n'


@pytest.fixture(scope="package")
def streaming_deployments(tmp_path_factory):
    def start(broker):
        folder = tmp_path_factory.mktemp("large")
        made = Deployment(folder, broker, files=FILES, settings=SETTINGS)
        return stack.enter_context(made).start()

    with contextlib.ExitStack() as stack:
        yield functools.cache(start)


@pytest.fixture
def deployment(streaming_deployments, broker):
    return streaming_deployments(broker)


@pytest.fixture
def api(deployment):
    return deployment.api
