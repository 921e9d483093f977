"""A project and the Stepwell processes that serve it, in either mode."""

import contextlib
import sys
import uuid
from pathlib import Path

import apsw

from tests.support.api import Api
from tests.support.forked import Forked
from tests.support.process import Process, free_port
from tests.support.waiting import wait_for

MODES = ("embedded", "distributed")
SAMPLE_TOOLS = Path(__file__).with_name("sample_tools.py")


class Deployment:
    """Embedded without a `broker` URL, else distributed on a namespace of its own.

    A role is a command's name, with any suffix after a dash: `serve`, `api`, `writer`, `worker`,
    `worker-2`. `files` maps the project's paths to their content and defaults to the sample tools;
    `settings` is the text of stepwell.toml; `worker_flags` go to whatever executes tools.
    With `cold`, each role starts in a new interpreter instead of being `Forked`. It may also be a
    set of roles: only their first processes then do.
    """

    # With `--object-store`: the `[storage] url`, and an obstore store of what is under it.
    storage_url = None
    objects = None

    def __init__(
        self,
        folder,
        broker=None,
        *,
        settings=None,
        files=None,
        workers=1,
        concurrency=4,
        worker_flags=(),
        env=None,
        namespace=None,
        cold=False,
    ):
        self.folder = folder
        self.project = folder / "project"
        self.db = self.project / ".stepwell" / "stepwell.db"
        self.broker = broker
        self.namespace = namespace or f"test-{uuid.uuid4().hex[:12]}"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = Api(self.url)
        # Without cached bytecode, every process would compile all of its dependencies again.
        self.env = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": ""} | (env or {})
        self.worker_flags = ["--concurrency", concurrency, *worker_flags]
        self.cold = cold
        self.processes = {}
        self._launched = []
        extra_workers = [f"worker-{number}" for number in range(2, workers + 1)]
        self.roles = ["writer", "api", "worker", *extra_workers] if broker else ["serve"]
        # Whichever process does that job in this mode.
        self.worker_role = "worker" if broker else "serve"
        self.writer_role = "writer" if broker else "serve"
        self._lay_out(settings, files)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start(self, *roles):
        """Launch the given roles, or all, and wait until runs are accepted."""
        self.wait_until_healthy([self.launch(role) for role in roles or self.roles])
        return self

    def wait_until_healthy(self, processes=None):
        """Fails at once if one of `processes` stops: by default, the latest of any role."""

        def healthy():
            for process in processes or self.processes.values():
                assert process.running, f"Stopped while starting:\n{process.log}"
            return self.api.health() == 200

        wait_for(healthy, "/health to answer 200")

    def launch(self, role, *flags, env=None):
        """Start one role without waiting. `flags` come last, so they override the usual ones."""
        command = role.partition("-")[0]
        return self.command(role, command, *self._flags(command), *flags, env=env)

    def command(self, name, *arguments, env=None):
        """Start `stepwell` with exactly these arguments, as `processes[name]`."""
        cold = self.cold
        if isinstance(cold, set):
            cold = name in cold and name not in self.processes
        process = (Process if cold else Forked)(
            [sys.executable, "-m", "stepwell", *arguments] if cold else arguments,
            self.folder / f"{len(self._launched) + 1}-{name}.log",
            cwd=self.folder,
            env=self.env | (env or {}),
        )
        self._launched.append(process)
        self.processes[name] = process
        return process

    def kill(self, role):
        self.processes[role].kill()

    def stop(self, role):
        return self.processes[role].stop()

    def restart(self, role):
        """`kill -9` the role if it still runs, and start it again."""
        self.kill(role)
        self.start(role)

    def log(self, role):
        return self.processes[role].log

    def wait_for_log(self, role, text):
        wait_for(lambda: text.lower() in self.log(role).lower(), f"{text!r} in {role}'s log")

    def log_tails(self, characters=3000):
        return "\n".join(
            f"--- {process.log_path}\n{process.log[-characters:]}" for process in self._launched
        )

    def query(self, sql):
        """Rows from the database, through a read-only connection."""
        connection = apsw.Connection(str(self.db), flags=apsw.SQLITE_OPEN_READONLY)
        with contextlib.closing(connection):
            connection.set_busy_timeout(5000)
            return connection.execute(sql).fetchall()

    @property
    def chunks(self):
        """SQL for a table of the streamed files' chunks: `manifest`, `start`, `hash` and `place`.

        The place is a blob's ID or an object's name. Chunks in the wrong store are left out.
        """
        if self.storage_url:
            return """(SELECT manifest, start, hash, s.id || '/' || name AS place
                FROM object_chunks c JOIN objects o ON o.id = c.object, store s)"""
        return """(SELECT c.manifest, start, hash, b.id AS place
            FROM chunks c JOIN blobs b ON b.id = c.blob)"""

    def spoil_chunk(self, place):
        """Overwrite it with as many zeros."""
        if self.storage_url:
            self.objects.put(place, bytes(self.objects.head(place)["size"]))
            return
        with contextlib.closing(apsw.Connection(str(self.db))) as db:
            db.set_busy_timeout(5000)
            db.execute("UPDATE blobs SET data = zeroblob(length(data)) WHERE id = ?", (place,))

    def close(self):
        for process in self._launched:
            process.kill()
        self.api.close()

    def _flags(self, command):
        flags = ["--project", self.project]
        if self.broker:
            flags += ["--broker", self.broker, "--namespace", self.namespace]
        if command in ("serve", "api"):
            flags += ["--port", self.port]
        if command in ("serve", "worker"):
            flags += self.worker_flags
        return flags

    def _lay_out(self, settings, files):
        self.project.mkdir(parents=True, exist_ok=True)
        files = {"tools.py": SAMPLE_TOOLS.read_bytes()} if files is None else dict(files)
        if settings is not None:
            files["stepwell.toml"] = settings
        for name, content in files.items():
            path = self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        # A test that names an endpoint has an object store of its own.
        if self.storage_url and "AWS_ENDPOINT_URL" not in self.env:
            with (self.project / "stepwell.toml").open("a") as file:
                file.write(f'\n[storage]\nurl = "{self.storage_url}"\n')
