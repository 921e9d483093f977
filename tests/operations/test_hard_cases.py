import random
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pytest
import redis

from stepwell_store.admin.verify import find_damage
from tests.support.api import refusal
from tests.support.metrics import scrape, wait_for_metrics
from tests.support.steps import KIB, call, write
from tests.support.waiting import wait_for


class SmallDisk:
    """A real file system that fills, where mounting is allowed; else a limit on file sizes."""

    def __init__(self, folder, try_mounting):
        self.folder = folder
        folder.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
        self.is_mounted = bool(try_mounting and shutil.which("mount")) and (
            subprocess.run(command, capture_output=True).returncode == 0
        )
        if not self.is_mounted and not hasattr(resource, "prlimit"):
            pytest.skip("This system can neither mount a tmpfs nor limit a running process.")

    def fill(self, pid):
        if self.is_mounted:
            with (self.folder / "filler").open("wb", buffering=0) as filler, suppress(OSError):
                while True:
                    filler.write(bytes(4 * KIB))
        else:
            self._limit(pid, (self.folder / "store.db-wal").stat().st_size)

    def make_room(self, pid):
        if self.is_mounted:
            (self.folder / "filler").unlink()
        else:
            self._limit(pid, None)

    def _limit(self, pid, size):
        _, hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size or hard, hard))


@pytest.fixture
def disk(tmp_path, mode):
    disk = SmallDisk(tmp_path / "disk", try_mounting=mode == "distributed")  # So both get used.
    yield disk
    if disk.is_mounted:
        subprocess.run(["umount", "--lazy", disk.folder], check=True)


def test_a_full_disk_refuses_clearly_and_loses_nothing(disk, deploy, broker, probe):
    db, data = disk.folder / "store.db", random.Random(1).randbytes(100 * KIB)
    deployment = deploy(broker, env={"STEPWELL_DB": str(db)}, worker_flags=["--pool", "threads"])
    api = deployment.start().api
    before = api.run(write("before.bin", data))
    held = api.submit(probe.step("held", hold=True), probe.step("next"))
    probe.wait_for("held")
    writer = deployment.processes[deployment.writer_role].pid

    disk.fill(writer)
    probe.release()
    request = {"script": [write("during.bin", data[::-1])], "idempotencyKey": "during"}
    refused = api.post("/v1/runs", request)
    assert refusal(refused) == (503, "store.unavailable")
    assert "free space" in refused.text
    assert refused.headers["Retry-After"]
    wait_for(lambda: api.health() == 503, "/health to fail")
    wait_for(lambda: scrape(api).get("failed_commits_total"), "a failed commit to be counted")
    assert api.workspace(before).export("before.bin") == data
    assert api.workspace(held).history() == []

    disk.make_room(writer)
    assert api.completed(held)["output"] == "next"
    deployment.wait_until_healthy()
    during = api.run(*request["script"], idempotencyKey="during")
    assert api.workspace(during).export("during.bin") == data[::-1]
    assert probe.labels() == ["held", "next"]
    assert sum(map(len, api.pages("/v1/runs", "runs"))) == 3
    assert list(find_damage(db)) == []


def test_a_redis_at_maxmemory_is_named_and_work_goes_on_after(deploy, own_redis, probe):
    deployment = deploy(own_redis.url, worker_flags=["--pool", "threads"]).start()
    api = deployment.api
    held = api.submit(probe.step("held", hold=True), probe.step("next"))
    probe.wait_for("held")

    def submission_names_the_cause():
        refused = api.post("/v1/runs", {"script": [call("echo")]})
        return refusal(refused) == (503, "store.unavailable") and "maxmemory" in refused.text

    with redis.Redis.from_url(own_redis.url) as client:
        client.config_set("maxmemory", 1)
        probe.release()
        assert submission_names_the_cause()
        wait_for(lambda: api.health() == 503, "the writer's presence to expire")
        assert "maxmemory" in api.get("/health").text
        assert submission_names_the_cause()
        deployment.wait_for_log("writer", "maxmemory")
        assert api.current(held)["status"] == "running"
        client.config_set("maxmemory", 0)
    assert api.completed(held)["output"] == "next"
    assert probe.labels() == ["held", "next"]


def test_while_redis_is_away_metrics_answer_and_the_worker_is_quiet(deploy, own_redis, probe):
    deployment = deploy(own_redis.url, concurrency=2).start()
    api = deployment.api
    held = api.submit(probe.step("held", hold=True))
    probe.wait_for("held")
    own_redis.process.signal(signal.SIGSTOP)
    found = scrape(api)
    assert (found["broker_up"], found["claims"]) == (0, 1)
    assert "workers:default" not in found

    own_redis.kill()
    wait_for_metrics(api, {"broker_up": 0, "accepting": 0, "claims": 1})
    deployment.wait_for_log("worker", "Cannot connect")
    time.sleep(2)  # The outage itself: long enough for several tries to reconnect.
    own_redis.start()
    probe.release()
    api.completed(held)
    wait_for_metrics(api, {"workers:default": 1, "steps_total:succeeded": 1})
    assert deployment.log("worker").count("Cannot connect") == 1


def test_tools_that_never_return_cost_only_their_runs(api, probe):
    """There are more of them than the worker has slots."""
    stuck = api.submit_batch([{"script": [probe.call("overrun")]}] * 6)
    assert {api.wait(run)["error"]["code"] for run in stuck} == {"tool.timeout"}
    assert api.output(call("echo", value="alive")) == "alive"
