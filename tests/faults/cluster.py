"""The processes under test: patched by the launcher, and each with a proxy of its own to Redis."""

import contextlib
import json
import struct
import sys
import threading
from collections import defaultdict
from pathlib import Path

from tests.faults.proxy import Proxy
from tests.support.deployment import Deployment
from tests.support.process import Process
from tests.support.providers import KEYS
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

SLOTS = 3
_HERE = Path(__file__).parent
_READY = {"worker": "worker.ready", "writer": "writer.ready"}
_PROJECT = ("__init__.py", "tools.py", "workflows.py")
_SETTINGS = """
runs.lease_seconds = {lease}
artifacts.extra_tools = ["move_file"]
tenants.max_running = 2
approvals.paths = ["guarded/**"]
"""
_UNSWEPT = """SELECT 1 FROM sweeps UNION ALL SELECT 1 FROM loose_bases
    UNION ALL SELECT 1 FROM uploads WHERE name IS NULL"""


class Cluster(Deployment):
    """Distributed, it has two workers: `worker-prefork` and `worker-supervised`."""

    def __init__(self, folder, mode, lease, broken=None, model="", storage=None):
        self.storage = storage
        self.lease = lease
        self.armed = folder / "armed"
        self.armed.mkdir(parents=True)
        self._log = folder / "executions.log"
        self._log.touch()
        self._workflow_log = folder / "workflow-executions.log"
        self._workflow_log.touch()
        self.broken = folder / "broken"
        self.broken.write_text(broken or "")
        self._clock = folder / "clock"
        self._clock.write_bytes(bytes(16))
        self.clock_error = self._skipped = 0
        self.has_moved_clock = False
        self.redis = RedisServer(folder / "redis").start() if mode == "distributed" else None
        super().__init__(
            folder,
            self.redis and self.redis.url,
            settings=_SETTINGS.format(lease=lease) + (storage.settings if storage else "") + model,
            files={f"tools/{name}": (_HERE / name).read_bytes() for name in _PROJECT},
            concurrency=SLOTS,
            env={"FAULTS_ARMED": str(self.armed), "FAULTS_LOG": str(self._log)},
        )
        self.env |= KEYS | {"no_proxy": "*", "NO_PROXY": "*"} if model else {}
        self.env |= storage.environment if storage else {}
        self.env["FAULTS_BROKEN"] = str(self.broken) if broken else ""
        self.env["FAULTS_WORKFLOW_LOG"] = str(self._workflow_log)
        self.env["FAULTS_CLOCK"] = str(self._clock)
        self.workers = ["worker-prefork", "worker-supervised"] if self.redis else ["serve"]
        self.roles = ["writer", "api", *self.workers] if self.redis else ["serve"]
        self.proxies = {role: Proxy(self.redis.port) for role in self.roles if self.redis}
        self._locks = defaultdict(threading.Lock)
        self._launching = threading.Lock()

    def launch(self, role):
        command, _, pool = role.partition("-")
        flags = self._flags(command) + (["--pool", pool] if pool else [])
        flags += ["--broker", self.proxies[role].url] if self.redis else []
        with self._launching:
            process = self.processes[role] = Process(
                [sys.executable, "-P", _HERE / "launcher.py", command, *flags],
                self.folder / f"{len(self._launched) + 1}-{role}.log",
                cwd=self.folder,
                env=self.env,
            )
            self._launched.append(process)
        return process

    def bring_up(self, *roles):
        for role in roles:
            self.launch(role)
        for role in roles:
            wait_for(lambda role=role: self._is_ready(role), f"{role} to start")

    @contextlib.contextmanager
    def alone_with(self, *targets):
        """Faults overlap, but only one at a time has a given process."""
        with contextlib.ExitStack() as stack:
            for target in sorted(targets):
                stack.enter_context(self._locks[target])
            self.assert_running(*(target for target in targets if target in self.roles))
            yield

    def assert_running(self, *roles):
        for role in roles:
            assert self.processes[role].running, f"{role} stopped:\n{self.log(role)[-3000:]}"

    def set_clock(self, error):
        """Put the date of every Stepwell process this many seconds ahead, at once."""
        self.has_moved_clock = True
        self._write_clock(0, error)
        self.clock_error = error

    def skip_time(self, seconds):
        """Have the running writer find that so long has passed, though the date stays."""
        self._skipped += seconds
        self._write_clock(8, self._skipped)

    def _write_clock(self, offset, seconds):
        with self._clock.open("r+b") as file:
            file.seek(offset)
            file.write(struct.pack("q", seconds * 10**9))

    def has_swept(self):
        return not self.query(_UNSWEPT)

    def executions(self):
        return _entries(self._log)

    def workflow_executions(self):
        return _entries(self._workflow_log)

    def close(self):
        super().close()
        for proxy in self.proxies.values():
            proxy.close()
        if self.redis:
            self.redis.kill()

    def _is_ready(self, role):
        self.assert_running(role)
        return _READY.get(role.partition("-")[0], "api.listening") in self.log(role)


def _entries(log):
    """Without a line that is still being written."""
    return [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]
