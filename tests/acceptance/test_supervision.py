"""A worker and the child processes in which its tools run."""

import os
import re
import signal

import psutil
import pytest

from tests.support.steps import call
from tests.support.waiting import wait_for

TOOLS = """
import os
from stepwell import tool

@tool
def process() -> int:
    return os.getpid()

@tool
def leave() -> None:
    os._exit(0)
"""


@pytest.fixture
def in_pool(deploy, redis_server):
    def make(pool, source=None, concurrency=2, **options):
        files = source and {"tools.py": source}
        options |= {"concurrency": concurrency, "worker_flags": ["--pool", pool]}
        return deploy(redis_server.url, files=files, **options)

    return make


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_child_that_dies_as_it_starts_is_tried_ever_more_slowly_and_then_named(in_pool):
    worker = in_pool("supervised", "import os\nos.kill(os.getpid(), 9)").launch("worker")
    assert worker.wait() == 1
    assert re.findall(r"worker.start_failed .* pause=(\S+)", worker.log) == ["0.5", "1", "2", "4"]
    assert re.fullmatch(r"error: worker.cannot_start: .*signal 9.*", worker.log.splitlines()[-1])


def test_a_child_that_cannot_be_replaced_ends_the_worker_with_the_cause(in_pool):
    deployment = in_pool("prefork", TOOLS).start()
    deployment.wait_for_log("worker", "worker.ready")
    worker = deployment.processes["worker"]
    children = psutil.Process(worker.pid).children()
    (deployment.project / "tools.py").write_text("import not_installed")
    children[0].kill()

    assert worker.wait() == 1
    assert re.fullmatch(
        r"error: worker.cannot_start: .*not_installed.*", worker.log.splitlines()[-1]
    )
    assert all(map(has_ended, children))


@pytest.mark.parametrize("pool", ["threads", "supervised"])
def test_a_worker_whose_consumer_fails_does_not_stay_up_idle(in_pool, pool):
    source = "import celery.worker.consumer as c\nc.Consumer.start = lambda _: 1 / 0"
    worker = in_pool(pool, source).launch("worker")
    assert worker.wait() == 1
    assert re.fullmatch(r"error: worker.failed: .*ZeroDivision.*", worker.log.splitlines()[-1])


def test_a_tool_that_ends_its_process_never_ends_a_prefork_worker(in_pool):
    deployment = in_pool("prefork", TOOLS, 1, settings="[runs]\nlease_seconds = 1\n").start()
    api = deployment.api
    assert api.wait(api.submit(call("leave")))["error"]["code"] == "step.worker_lost"
    assert api.output(call("process")) != deployment.processes["worker"].pid
    assert deployment.log("worker").count("worker.died") == 5


def test_prefork_gives_each_run_a_process_and_counts_as_one_worker(in_pool, probe):
    deployment = in_pool("prefork").start()
    api, worker = deployment.api, deployment.processes["worker"]
    runs = [api.submit(probe.step("held", hold=True)) for _ in range(2)]
    probe.wait_for("held", 2)
    assert len({worker.pid, *(execution["pid"] for execution in probe.executions())}) == 3
    assert re.findall(r"worker.ready .* concurrency=(\d+)", worker.log) == ["2"]
    assert re.search(r"^stepwell_workers\S* 1\.0$", api.get("/metrics").text, re.MULTILINE)

    worker.signal(signal.SIGINT, group=True)
    deployment.wait_for_log("worker", "stepwell.stopping")
    probe.release()
    assert worker.wait() == 0
    assert [api.current(run)["status"] for run in runs] == ["completed"] * 2


def test_a_second_signal_ends_the_childs_grace_time(in_pool, probe):
    deployment = in_pool("supervised", env={"STEPWELL_GRACE": "300"}).start()
    worker = deployment.processes["worker"]
    deployment.api.submit(probe.step("stuck", hold=True))
    probe.wait_for("stuck")
    worker.signal(signal.SIGTERM)
    deployment.wait_for_log("worker", "stepwell.stopping")
    assert worker.stop() == 0
    assert deployment.query("SELECT state FROM runs") == [("ready",)]


def test_a_worker_that_is_stuck_importing_stops_when_asked(in_pool):
    source = "import time\nprint('importing')\ntime.sleep(300)"
    deployment = in_pool("supervised", source, env={"STEPWELL_GRACE": "300"})
    worker = deployment.launch("worker")
    deployment.wait_for_log("worker", "importing")
    assert worker.stop() == 0


def test_children_end_with_a_worker_that_is_killed(in_pool):
    deployment = in_pool("supervised", TOOLS).start()
    child = psutil.Process(deployment.api.output(call("process")))
    os.kill(deployment.processes["worker"].pid, signal.SIGKILL)
    wait_for(lambda: has_ended(child), "the child to end")
