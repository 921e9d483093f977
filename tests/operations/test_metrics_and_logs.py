import json
import logging
import time

from stepwell.runtime.logs import JsonFormatter
from stepwell_store.protocol.bus import Worker
from stepwell_store.protocol.messages import Claim, Complete, Outcome
from stepwell_store.read import load
from stepwell_worker.bus.local import LocalBus
from stepwell_worker.writer.meter import Meter
from stepwell_worker.writer.stalls import QueueWatch
from tests.support.deployment import SAMPLE_TOOLS
from tests.support.metrics import wait_for_metrics
from tests.support.steps import call, tolerated, write
from tests.support.store import Held, Store, turn

TALKING_TOOLS = """
import logging

@tool
def talk() -> None:
    logging.getLogger("mine").debug("from a function")

@tool
async def talk_async() -> None:
    await asyncio.sleep(0)
    logging.getLogger("mine").info("from a coroutine")
"""


def test_metrics_and_json_logs_tell_what_happened(deploy, broker, probe):
    deployment = deploy(
        broker,
        files={"tools.py": SAMPLE_TOOLS.read_text() + TALKING_TOOLS},
        env={"STEPWELL_LOG_FORMAT": " JSON "},
        worker_flags=["--queues", "default", "--log-level", "debug"],
    )
    api = deployment.start().api
    stranded = api.submit(probe.call("record_heavy", label="heavy"))
    talked = api.run(call("talk"), call("talk_async"), write("a", "a"), tolerated(call("explode")))
    api.run(probe.call("come_back", after=0, times=1))
    failed = api.failure(call("explode"))
    api.submit(probe.step("held", hold=True))
    deployment.wait_for_log(deployment.writer_role, "queue.unserved")

    steps = {"steps_total:succeeded": 4, "steps_total:failed": 2, "steps_total:retried": 1}
    queues = {"backlog_runs:heavy": 1, "workers:heavy": 0}
    queues |= {"backlog_runs:default": 0, "workers:default": 1}
    found = wait_for_metrics(api, steps | queues | {"claims": 1, "step_seconds_count": 7})
    assert found["backlog_oldest_seconds:heavy"] > 4 > found["backlog_oldest_seconds:default"]
    assert (found["unfinished_runs"], found["accepting"], found["lapsed_leases_total"]) == (2, 1, 0)
    assert found["batch_requests_sum"] >= found["commit_seconds_count"] > 7
    assert found["database_bytes"] == deployment.db.stat().st_size
    assert found["wal_bytes"] == deployment.db.with_suffix(".db-wal").stat().st_size
    assert api.wait_for_event(stranded, "run.started")

    lines = [json.loads(s) for role in deployment.roles for s in deployment.log(role).splitlines()]

    def logged(message, *keys):
        return [tuple(line[key] for key in keys) for line in lines if line["message"] == message]

    run = talked["runId"]
    assert logged("from a function", "run", "step", "level") == [(run, f"{run}:1", "debug")]
    assert logged("from a coroutine", "run", "step", "attempt") == [(run, f"{run}:2", 1)]
    run = failed["runId"]
    assert logged("run.failed", "run", "step", "code") == [(run, f"{run}:1", "tool.failed")]
    assert "the gasket blew" in logged("step.raised", "traceback")[0][0]
    assert logged("queue.unserved", "queue") == [("heavy",)]


def test_a_failure_to_start_is_json_too_and_a_wrong_format_is_refused(stepwell, tmp_path):
    done = stepwell("writer", "--project", tmp_path, "--log-format", "json")
    assert (done.returncode, json.loads(done.stderr)["code"]) == (1, "config.invalid")
    done = stepwell("writer", "--project", tmp_path, "--log-format", "xml")
    assert done.returncode == 2
    assert "text, json" in done.stderr


def test_a_users_text_stays_inside_its_json_line():
    fields = {"level": "forged", "step": "run_1:2", "ratio": float("nan")}
    record = {"name": "stepwell.x", "levelname": "INFO", "msg": "a\n\u2028\ud83e", "fields": fields}
    (line,) = JsonFormatter().format(logging.makeLogRecord(record)).splitlines()
    expected = {"level": "info", "message": record["msg"], "run": "run_1", "ratio": "nan"}
    assert json.loads(line).items() >= expected.items()


def test_copies_count_once_and_a_run_that_loses_its_workers_is_logged(tmp_path, caplog):
    with Store(tmp_path / "store.db") as store:
        store.submit()
        held = store.claim()
        meter = Meter(store.db)

        def apply(*bodies, lapsed=()):
            requests = [store.request(body) for body in bodies]
            commit = store.applier.apply(requests, lapsed)
            meter.record(requests, lapsed, commit, time.monotonic())
            return commit.answers

        def count(name, *labels):
            samples = (sample for family in meter.collect() for sample in family.samples)
            wanted = f"stepwell_{name}", labels
            return next(s.value for s in samples if (s.name, tuple(s.labels.values())) == wanted)

        first = held.writing({"a": "a"})
        held.advance()
        last = held.writing({"b": "b"}, Complete(None))
        apply(first, first)
        apply(first, last, last)
        apply(last, lapsed=[held.token])
        assert (count("steps_total", "succeeded"), count("lapsed_leases_total")) == (2, 0)
        assert count("step_seconds_count") == 1  # The first began before the meter.

        run = store.submit()
        for token in "abcde":
            (grant,) = apply(Claim(token, "default"))
            apply(Held(token, grant, grant.step, grant.attempt).event())
            apply(lapsed=[token])
    assert (count("steps_total", "failed"), count("lapsed_leases_total")) == (1, 5)
    (fields,) = [record.fields for record in caplog.records if record.msg == "run.failed"]
    assert (fields["run"], fields["code"]) == (run, "step.worker_lost")


def test_an_unserved_queue_is_reported_once_a_minute(tmp_path, caplog):
    with Store(tmp_path / "store.db") as store:
        store.submit()
        bus, second, warned = LocalBus(), 0, []
        watch = QueueWatch(store.db, bus.roster, lambda: second)
        for second in range(200):
            bus.roster.heartbeat(Worker("host", 1, ("default",), 1), is_present=second >= 100)
            watch.look()
            warned += [second] * (len(caplog.records) - len(warned))
    assert warned == [5, 65]


def test_gauges_do_not_read_the_history(tmp_path):
    def work(store):
        ticks = []
        load.measure(store.db)  # The first use of a statement after a write is counted differently.
        store.db.set_progress_handler(lambda: bool(ticks.append(1)), 1)
        load.measure(store.db)
        store.db.set_progress_handler(None)
        return len(ticks)

    with Store(tmp_path / "store.db") as store:
        store.write(None, {"a": "a"})
        short = work(store)
        for _ in range(20):
            store.write(None, {"a": "a"})
        assert work(store) == short


def test_tokens_count_once_and_models_labels_are_bounded(tmp_path):
    with Store(tmp_path / "store.db") as store:
        store.ask()
        held, meter, requests = store.claim(), Meter(store.db), []
        turns = [turn(f"model-{n}", 4, 3, 2, 1) for n in (*range(103), 0)]
        for outcome in *turns, Outcome(compaction={}):
            requests += [store.request(held.event(outcome))] * 2
            held.advance()
        meter.record(requests, (), store.applier.apply(requests), time.monotonic())
    found = {
        (sample.name.removeprefix("stepwell_"), *sample.labels.values()): sample.value
        for family in meter.collect()
        for sample in family.samples
    }
    kinds = "input", "output", "cache_read", "cache_write"
    assert [found["model_tokens_total", "model-0", kind] for kind in kinds] == [8, 6, 4, 2]
    assert found["model_requests_total", "other"] == 3
    assert sum(key[0] == "model_requests_total" for key in found) == 101
    assert found[("compactions_total",)] == 1
