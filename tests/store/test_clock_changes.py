"""The system's clock is set forward and back: waits keep their length, and dates follow it."""

from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import CreateThread, Failure, TryAgain
from stepwell_store.read import idle, load, runs
from tests.support.store import Store

HOUR = 3600


class Clocks:
    def __init__(self):
        self.date, self.elapsed = 2_000_000_000 * clock.SECOND, 0

    def wait(self, seconds):
        self.elapsed += int(seconds * clock.SECOND)
        self.set_by(seconds)

    def set_by(self, seconds):
        self.date += int(seconds * clock.SECOND)


@pytest.fixture
def clocks(monkeypatch):
    clocks = Clocks()
    monkeypatch.setattr(clock, "now", lambda: clocks.date)
    monkeypatch.setattr(clock, "elapsed", lambda: clocks.elapsed)
    return clocks


def sleep(store, seconds):
    store.submit()
    store.send(store.claim().event(None, TryAgain(Failure("tool.retry", "later"), seconds, False)))


def wakes_after(clocks, store, seconds):
    clocks.wait(seconds - 0.1)
    assert store.applier.seconds_until_due() <= 0.11
    is_early = store.claim() is not None
    clocks.wait(0.2)
    return not is_early and store.claim() is not None


def created(store, run_id):
    return clock.from_datetime(datetime.fromisoformat(store.run(run_id)["createdAt"]))


@pytest.mark.parametrize("jump", [HOUR, -HOUR])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_wait_keeps_its_length_when_the_clock_is_set(clocks, store, jump, restarts):
    sleep(store, 60)
    clocks.wait(20)
    clocks.set_by(jump)
    assert store.applier.seconds_until_due() == 0
    store.applier.apply([])
    assert store.applier.seconds_until_due() == pytest.approx(40, abs=0.01)
    clocks.wait(10)
    if restarts:
        store.restart()
    assert wakes_after(clocks, store, 30)


@pytest.mark.parametrize("restarts", [False, True])
def test_one_commit_with_the_clock_ahead_leaves_no_trace_in_later_runs(clocks, store, restarts):
    clocks.set_by(HOUR)
    if restarts:
        store.restart()
    sleep(store, 5)
    clocks.set_by(-HOUR)
    if restarts:
        store.restart()
    assert wakes_after(clocks, store, 5)
    sleep(store, 5)
    assert wakes_after(clocks, store, 5)
    assert created(store, store.submit()) == pytest.approx(clocks.date, abs=1000)
    clocks.wait(7)
    assert load.measure(store.db).queues["default"].longest_wait_seconds == pytest.approx(7, 0.01)


def test_a_command_is_not_applied_twice_across_a_jump_and_back(clocks, store):
    request = store.request(CreateThread("once"))
    first = store.send(request)
    clocks.wait(11)
    clocks.set_by(HOUR)
    store.applier.apply([])
    clocks.set_by(-HOUR)
    assert store.send(request) == first


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(moves=st.lists(st.integers(-20, 20), min_size=2, max_size=12))
def test_listings_by_date_miss_nothing_however_the_clock_moved(
    clocks, tmp_path_factory, monkeypatch, moves
):
    monkeypatch.setattr(idle, "_SCAN_ROWS", 2)
    with Store(tmp_path_factory.mktemp("store") / "store.db") as store:
        dates = {}
        for seconds in moves:
            clocks.set_by(seconds)
            run_id = store.write(None, {})
            dates[run_id] = created(store, run_id)
        for date in dates.values():
            found = runs.page(store.db, runs.Filter(created_after=date), 2**62, 100)[0]
            assert {run["runId"] for run in found} == {r for r, d in dates.items() if d > date}
            after, unused = 0, set()
            while after is not None:
                page, after = idle.page(store.db, after, date + 1000)
                unused |= {each.name for each in page}
            assert unused == {r for r, d in dates.items() if d <= date + 1000}
