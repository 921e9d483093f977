"""A real Litestream, with the configuration that users are given."""

import os
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import apsw

from tests.missing_programs import require
from tests.support.process import Process, clean_environment
from tests.support.waiting import PATIENCE, wait_for

CONFIG = Path(__file__).parents[2] / "examples/litestream.yml"

# With these, not even a mistaken URL makes it look for keys or a server elsewhere.
_NO_CLOUD = {
    "AWS_ACCESS_KEY_ID": "unused",
    "AWS_SECRET_ACCESS_KEY": "unused",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CA_BUNDLE": "",  # With one, 0.5.10 cannot make an S3 client, even for plain HTTP.
}


class Litestream:
    """Replicates `db`, and logs in `folder`.

    `url` is `seaweed.new_url()`, with `seaweed.environment`. Without one, the replica is in
    `folder`. Restoring needs no `start`, and does not need `db` to exist.
    """

    def __init__(self, db, folder, url=None, environment=None):
        self.db, self.folder = Path(db), folder
        self.url = url or f"file://{folder / 'replica'}"
        self.environment = _NO_CLOUD | (environment or {})
        self.environment |= {"STEPWELL_DB": str(db), "LITESTREAM_REPLICA_URL": self.url}
        self.process = None
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Returns at once, since the database need not exist yet."""
        command = [*require("litestream"), "replicate", "-config", CONFIG]
        self.process = Process(command, self.folder / "litestream.log", env=self.environment)
        return self

    def start_script(self):
        """Instead of `start`: as the manual says, with a snapshot first."""
        path = f"{Path(require('litestream')[0]).parent}{os.pathsep}{os.environ['PATH']}"
        env = self.environment | {"PATH": path}
        self.process = Process([CONFIG.with_suffix(".sh")], self.folder / "litestream.log", env=env)
        return self

    def stop(self):
        """It sends what is left first. Gives the exit status."""
        return self.process.stop()

    def kill(self):
        if self.process is not None:
            self.process.kill()

    def restore(self, target):
        """The replica's latest state, as a new file."""
        done = self._restore(target)
        assert done.returncode == 0, done.stdout + done.stderr
        return target

    def wait_for_position(self, position=0):
        """Until a restore would hold the event at `position`."""
        copy = self.folder / "trial.db"

        def has_arrived():
            assert self.process.running, f"Litestream stopped:\n{self.process.log}"
            for end in "", "-wal", "-shm":
                Path(f"{copy}{end}").unlink(missing_ok=True)
            if self._restore(copy).returncode == 0:
                with closing(apsw.Connection(str(copy))) as db, suppress(apsw.SQLError):
                    return db.execute("SELECT position FROM store").get >= position
            return False

        wait_for(has_arrived, f"the replica to reach position {position}")

    def _restore(self, target):
        command = [*require("litestream"), "restore", "-config", CONFIG, "-o", target, self.db]
        env = clean_environment() | self.environment
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
