"""Every run that can go on does, in a fair order, and memory stays level.

For more than the usual seeds: SYSTEM_SEEDS=40 make test ARGS=tests/system
"""

import contextlib
import os

import psutil
import pytest

from tests.support.api import body
from tests.support.patched import Patched
from tests.support.steps import MIB
from tests.support.waiting import wait_for
from tests.system.expectations import observe, predict, unfair_turns
from tests.system.scenario import Scenario

SEEDS = range(int(os.environ.get("SYSTEM_SEEDS", "3")))
WAVES, RUNS = 4, 50
# SQLite's page caches, and the threads of slots that are used for the first time, are within it.
GROWTH = 64 * MIB

QUEUE_FAULT = '''
from stepwell_store.read import backlog
backlog.ready = lambda db, most: dict(db.execute("""WITH RECURSIVE queues (name) AS (
        SELECT min(queue) FROM runs WHERE state = 'ready' UNION ALL
        SELECT (SELECT min(queue) FROM runs WHERE state = 'ready' AND queue > name)
        FROM queues WHERE name IS NOT NULL)
    SELECT name, (SELECT count(*) FROM (
        SELECT 1 FROM runs WHERE state = 'ready' AND queue = queues.name LIMIT ?))
    FROM queues WHERE name IS NOT NULL""", (most,)).fetchall())
from stepwell_worker.writer import stalls
stalls.STALL_SECONDS = 3
'''
ORDER_FAULT = """
from stepwell_store.read import backlog
backlog.ORDER = backlog.ORDER.replace("turn_at, ", "")
"""


class Play:
    def __init__(self, folder, broker, mode, seed, patch=None):
        scenario = self.scenario = Scenario(seed, mode)
        options = {"files": {"tools.py": scenario.source()}, "settings": scenario.settings}
        namespace = f"{os.urandom(4).hex()}{scenario.namespace}"
        self.stack = Patched(folder, broker, patch, namespace=namespace, **options)
        self.runs, self.events, self.level = {}, [], None

    def play(self):
        with self.stack as stack:
            for role in ("writer", "api") if stack.broker else ():
                stack.launch(role)
            for number, flags in enumerate(self.scenario.workers):
                role = f"worker-{number}" if stack.broker else "serve"
                stack.launch(role, *flags)
            for role in [role for role in stack.processes if role not in ("writer", "api")]:
                stack.wait_for_log(role, "worker.ready")
            stack.wait_until_healthy()
            self.level = self._memory()
            for _ in range(WAVES):
                self._wave()
            unfair = list(unfair_turns(self.scenario, self.runs, self.events))
            assert not unfair, f"fair order: {unfair[:5]}"

    def _wave(self):
        api = self.stack.api
        threads, requests = self.scenario.wave(RUNS)
        for thread in threads:
            api.thread(id=thread)
        for run, request in zip(api.submit_batch(requests), requests, strict=True):
            self.runs[run["runId"]] = request
        expected = predict(self.scenario, self.runs)
        try:
            wait_for(lambda: self._look(expected) == expected, "every run that can go on to do so")
        except AssertionError as error:
            seen = observe(expected, self.events)
            differing = [(run, seen[name]) for name, run in expected.items() if run != seen[name]]
            error.add_note(f"Expected, and seen: {differing[:1]}")
            raise

    def _look(self, expected):
        api, after = self.stack.api, self.events[-1]["position"] if self.events else 0
        grown = self._memory() - self.level
        assert grown < GROWTH, f"level memory: it grew by {grown // MIB} MiB"
        health = api.get("/health")
        assert "loop" not in health.text and "does not start" not in health.text, (
            f"no stall: {health.text}"
        )
        self.events += body(api.get("/v1/events", after=after, limit=1000))["events"]
        return observe(expected, self.events)

    def _memory(self):
        total = 0
        for process in self.stack.processes.values():
            parent = psutil.Process(process.pid)
            for each in (parent, *parent.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    total += each.memory_info().rss
        return total


@pytest.mark.parametrize("seed", SEEDS)
def test_every_run_that_can_go_on_does(tmp_path, broker, mode, seed):
    Play(tmp_path, broker, mode, seed).play()


@pytest.mark.parametrize(
    ("fault", "promises"),
    [(QUEUE_FAULT, "level memory|no stall"), (ORDER_FAULT, "fair order")],
    ids=["queue names", "retries first"],
)
def test_a_fault_that_is_put_back_is_caught(tmp_path, fault, promises):
    with pytest.raises(AssertionError, match=promises):
        for seed in SEEDS:
            Play(tmp_path / str(seed), None, "embedded", seed, fault).play()
