"""A real S3-compatible store, SeaweedFS, on loopback ports of its own."""

import contextlib
import signal
import uuid

import httpx

from tests.missing_programs import require
from tests.support.process import Process, free_port
from tests.support.waiting import wait_for

ACCESS_KEY = "STEPWELLTESTACCESSKEY"
SECRET_KEY = "stepwell-test-secret-7c41e09b"

_SERVICES = "master", "volume", "filer", "s3"


class Seaweed:
    """Keeps its objects in `folder`, so `stop` and then `start` give the same store again."""

    bucket = "stepwell"

    def __init__(self, folder):
        self.folder = folder
        self._ports = {
            f"{service}.{kind}": free_port()
            for service in _SERVICES
            for kind in ("port", "port.grpc")
        }
        self.port = self._ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        # For Stepwell and Litestream. Without keys, they would ask a cloud's metadata address.
        self.environment = {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Returns once the bucket takes objects."""
        program = require("weed")
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [*program, "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
        command += ["-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0"]
        command += ["-volume.preStopSeconds=0"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        env = self.environment | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        self.process = Process(command, self.folder / "weed.log", cwd=self.folder, env=env)
        wait_for(self._ready, "SeaweedFS to start")
        return self

    def kill(self):
        if self.process is not None:
            self.process.kill()

    # It has handed all that it acknowledged to the system, and a gentle stop takes seconds.
    stop = kill

    def freeze(self):
        """Connections are still taken, and never answered."""
        self.process.freeze()

    def thaw(self):
        self.process.signal(signal.SIGCONT, group=True)

    def new_url(self):
        """A value for `[storage] url`, with a prefix that nothing else uses."""
        return f"s3://{self.bucket}/{uuid.uuid4().hex}"

    def objects(self, url=None):
        """An obstore store of the bucket, or of what is under `url`."""
        from obstore.store import S3Store

        return S3Store.from_url(
            url or f"s3://{self.bucket}",
            endpoint=self.endpoint,
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            region="us-east-1",
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def _ready(self):
        from obstore.exceptions import BaseError

        assert self.process.running, f"weed stopped:\n{self.process.log}"
        if "Start Seaweed S3 API Server" not in self.process.log:
            return False
        with contextlib.suppress(httpx.TransportError, BaseError):
            # To the filer, a bucket is a folder, and making one needs no signature.
            folder = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{self.bucket}/"
            httpx.post(folder, trust_env=False, verify=False)
            objects = self.objects()
            # Once it has a volume, its master holds writes back until it is 15 s old.
            for _ in range(2):
                objects.put("ready", bytes(4096))
            objects.delete("ready")
            return True
        return False
