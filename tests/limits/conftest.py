import re
import resource
import sys
from pathlib import Path

import pytest

from tests.support import parked
from tests.support.deployment import Deployment
from tests.support.steps import KIB, MIB

# The system's cap also counts what is only reserved, such as stacks and the JSON parser's buffer.
RESERVED_BYTES = 2048 * MIB
RESIDENT_BYTES = 512 * MIB


@pytest.fixture(scope="package")
def capped(tmp_path_factory):
    """An embedded server, with a cap on its memory where the system can set one."""
    with Deployment(tmp_path_factory.mktemp("capped"), concurrency=2, files=parked.FILES) as server:
        server.start()
        if sys.platform == "linux":
            pid = server.processes["serve"].pid
            resource.prlimit(pid, resource.RLIMIT_DATA, (RESERVED_BYTES, RESERVED_BYTES))
        yield server


@pytest.fixture
def api(capped):
    yield capped.api
    if sys.platform == "linux":
        status = Path(f"/proc/{capped.processes['serve'].pid}/status").read_text()
        assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB < RESIDENT_BYTES
