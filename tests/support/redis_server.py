"""A real Redis on a loopback port of its own."""

from tests.missing_programs import require
from tests.support.process import Process, free_port
from tests.support.waiting import wait_for


class RedisServer:
    """Keeps nothing on disk, so `kill` and then `start` give an empty server at the same URL."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        program = require("redis-server")
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [*program, "--bind", "127.0.0.1", "--port", self.port]
        command += ["--save", "", "--appendonly", "no", "--maxmemory-policy", "noeviction"]
        self.process = Process(command, self.folder / "redis.log", cwd=self.folder)
        wait_for(self._ready, "Redis to start")
        return self

    def kill(self):
        if self.process is not None:
            self.process.kill()

    def _ready(self):
        # The log, unlike a PING, cannot be answered by some other server on the port.
        assert self.process.running, f"redis-server stopped:\n{self.process.log}"
        return "Ready to accept connections" in self.process.log
