"""When work stops, `/health`, `stepwell health` and the log say so, and why."""

import pytest
import redis

from stepwell_store.protocol.bus import Worker
from stepwell_worker.bus.local import LocalBus
from stepwell_worker.process.loops import Loop
from stepwell_worker.writer.stalls import QueueWatch, Watchdog
from tests.support.api import refusal
from tests.support.metrics import scrape
from tests.support.patched import Patched
from tests.support.steps import call
from tests.support.store import Store
from tests.support.waiting import wait_for

# Each fault lasts while the file `broken` exists.
PATCH = """
import os, time
from stepwell_store.read import backlog, queries
from stepwell_worker.writer import queries as answering, stalls

def replace(module, name, fault):
    sound = getattr(module, name)
    setattr(module, name, lambda *a: fault(*a) if os.path.exists("broken") else sound(*a))

def hang(*_):
    while os.path.exists("broken"):
        time.sleep(0.02)
    return {}

stalls.STALL_SECONDS, stalls._RECOVERY_SECONDS = 3, 2.5
answering._WAIT_SECONDS = 0.5  # An idle loop has to turn well within a stall's time.
"""
FAULTS = {
    "dispatch loop is stuck in hang": "replace(backlog, 'ready', hang)",
    "dispatch loop keeps failing (ZeroDivisionError": "replace(backlog, 'ready', lambda *_: 1 / 0)",
    "does not start, though the worker": "replace(backlog, 'ready', lambda *_: {})",
}


def said_by_health(api, words):
    response = api.get("/health")
    return words in response.text and refusal(response) == (503, "store.unavailable")


@pytest.mark.parametrize("words", FAULTS)
def test_a_stall_is_named_everywhere_until_it_ends(tmp_path, broker, words):
    with Patched(tmp_path, broker, PATCH + FAULTS[words]) as stack:
        api = stack.start().api
        (tmp_path / "broken").touch()
        run = api.submit(call("echo"))
        wait_for(lambda: said_by_health(api, words), "/health to name the stall")
        assert "writer.stalled" in stack.log(stack.writer_role)
        assert (scrape(api)["stalled"], scrape(api)["accepting"]) == (1, 1)
        roles = {"api": ["--port", stack.port]}
        if broker:
            roles["writer"] = ["--broker", broker, "--namespace", stack.namespace]
        for role, flags in roles.items():
            check = stack.command("check", "health", "--role", role, *flags)
            assert check.wait() == 1
            assert words in check.log

        (tmp_path / "broken").unlink()
        api.completed(run)
        stack.wait_for_log(stack.writer_role, "writer.recovered")
        wait_for(lambda: api.health() == 200, "/health to recover")


def test_a_stream_key_of_the_wrong_type_is_named(tmp_path, redis_server):
    with (
        Patched(tmp_path, redis_server.url, PATCH) as stack,
        redis.Redis.from_url(redis_server.url) as client,
    ):
        api = stack.start("writer", "api").api
        client.set(f"{stack.namespace}:events", "another program's")
        wait_for(lambda: said_by_health(api, "publisher loop keeps failing"), "the stall")
        assert "WRONGTYPE" in api.get("/health").text


@pytest.fixture
def watched(tmp_path):
    """Gives the second, of a minute, at which a stall is first reported."""
    with Store(tmp_path / "store.db") as store:
        bus, loop, time = LocalBus(), Loop("any", lambda: None), [0]
        queues = QueueWatch(store.db, bus.roster, lambda: time[0])
        watchdog = Watchdog(queues, lambda: time[0])
        watchdog.watch([loop])

        def first_report(each_second, free_slots=0, step=1):
            bus.roster.heartbeat(Worker("host", 1, ("default",), 1, free_slots), is_present=True)
            while time[0] < 60:
                time[0] += step
                each_second(store, loop, time[0])
                queues.look()
                if watchdog.stall():
                    return time[0]
            return None

        store.submit()
        yield first_report


def turns(store, loop, second):
    loop.turns += 1


def test_a_run_is_passed_over_only_if_a_worker_is_free(watched):
    assert watched(turns, free_slots=0) is None


def test_a_run_that_is_passed_over_is_reported_well_within_30_seconds(watched):
    assert watched(turns, free_slots=1) == 15


def test_a_queue_that_moves_is_no_stall(watched):
    def moves(store, loop, second):
        turns(store, loop, second)
        store.submit(), store.claim()

    assert watched(moves, free_slots=1) is None


@pytest.mark.parametrize(("every", "reported"), [(3, 18), (20, None)])
def test_a_loop_keeps_failing_though_it_idles_in_between(watched, every, reported):
    def fails(store, loop, second):
        turns(store, loop, second)
        loop.failures += second % every == 0

    assert watched(fails) == reported


def test_a_freeze_of_the_whole_process_is_no_stall(watched):
    assert watched(lambda *_: None, free_slots=1, step=30) is None
