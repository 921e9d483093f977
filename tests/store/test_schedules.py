"""Schedules on a real store, with a clock that the test sets."""

import random
from datetime import datetime

import pytest

from stepwell_store.admin.schedules import QUERIES
from stepwell_store.apply.schedules import MOST_QUEUED
from stepwell_store.db.database import rows
from stepwell_store.protocol import clock, cron
from stepwell_store.protocol.messages import (
    Cancel,
    CreateThread,
    DeleteTenant,
    DeleteThread,
    PutSchedule,
)
from stepwell_store.read import schedules
from tests.store.test_clock_changes import HOUR, clocks  # noqa: F401
from tests.support.store import CALL


def moment(text):
    return clock.from_datetime(datetime.fromisoformat(text))


def command(name="s", line="* * * * *", run=None, **more):
    usual = {"at": None, "timezone": "UTC", "overlap": "skip", "paused": False}
    return PutSchedule(
        name, usual | {"cron": line, "run": {"script": [CALL], **(run or {})}} | more
    )


class Calendar:
    def __init__(self, store, time):
        self.store, self.time = store, time
        self.fired = []
        self.start("2031-01-01T12:00:30Z")

    def start(self, text):
        self.time.date = moment(text)
        self.settle()

    def put(self, *arguments, **more):
        answer = self.store.send(command(*arguments, **more))
        assert answer.kind == "receipt", answer
        return answer.value

    def get(self, name="s"):
        return schedules.get(self.store.db, name)

    def unfinished(self):
        sql = "SELECT name FROM runs WHERE ended_at IS NULL ORDER BY id"
        return [row.name for row in rows(self.store.db, sql)]

    def settle(self, ends_runs=True):
        """Commits only when the writer would."""
        for _ in range(20):
            if self.store.applier.seconds_until_due() > 0:
                return
            self.store.applier.apply([])
            for run_id in self.unfinished() if ends_runs else ():
                self.fired.append(self.get(self.store.run(run_id)["scheduleId"])["lastAt"][11:16])
                self.store.send(Cancel(run_id))
        pytest.fail("The writer does not come to rest.")

    def wait(self, seconds, ends_runs=True):
        self.settle(ends_runs)
        while seconds > 0:
            step = min(self.store.applier.seconds_until_due() + 0.001, seconds)
            self.time.wait(step)
            seconds -= step
            self.settle(ends_runs)


@pytest.fixture
def calendar(clocks, store):  # noqa: F811
    yield Calendar(store, clocks)
    assert [row for sql in QUERIES for row in rows(store.db, sql)] == []


@pytest.mark.parametrize(
    ("start", "line", "times"),
    [
        ("2031-03-09T05:10Z", "30 2 * * *", ["07:00"]),
        ("2031-03-09T05:10Z", "0,30 2,3 * * *", ["07:00", "07:30"]),
        ("2031-03-09T05:10Z", "5 30 2 * * *", ["07:00"]),
        ("2031-03-09T05:10Z", "@hourly", ["06:00", "07:00", "08:00"]),
        ("2031-11-02T04:10Z", "30 1 * * *", ["05:30"]),
        ("2031-11-02T04:10Z", "5 30 1 * * *", ["05:30"]),
        ("2031-11-02T04:10Z", "0 * * * *", ["05:00", "06:00", "07:00"]),
    ],
)
def test_daylight_saving_neither_drops_nor_repeats_a_time(calendar, start, line, times):
    calendar.start(start)
    for _ in range(6):
        calendar.put(line=line, timezone="America/New_York")
        calendar.wait(HOUR / 2)
        calendar.store.restart()
    assert calendar.fired == times


@pytest.mark.parametrize("zone", ["Europe/London", "America/Santiago", "Australia/Lord_Howe"])
def test_the_latest_missed_time_is_the_one_that_stepping_finds(zone):
    rng = random.Random(zone)
    for line in "30 1,2 * * *", "0 0 * * *", "20 */7 * * *":
        times = [cron.after(line, zone, moment("2031-03-20"))]
        while times[-1] < moment("2031-11-01"):
            times.append(cron.after(line, zone, times[-1]))
        for index in rng.sample(range(len(times) - 1), 20):
            now = rng.choice([times[index], times[index + 1] - 1])
            assert cron.latest(line, zone, times[0], now) == times[index]


def test_after_years_of_downtime_only_the_latest_time_fires(calendar):
    calendar.put(line="* * * * * *")
    calendar.time.wait(10 * 365 * 24 * HOUR + 120.5)
    calendar.store.restart()
    calendar.settle()
    assert calendar.fired == ["12:02"]
    assert calendar.get()["nextAt"] == "2040-12-29T12:02:31.000000Z"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_set_back_repeats_nothing(calendar, restarts):
    calendar.put()
    calendar.wait(120)
    calendar.time.set_by(-HOUR)
    if restarts:
        calendar.store.restart()
    calendar.wait(HOUR + 60)
    assert calendar.fired == ["12:01", "12:02", "12:03"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_that_was_ahead_for_a_moment_loses_no_time(calendar, restarts):
    calendar.put()
    for jump in 180, -180:
        calendar.time.set_by(jump)
        if restarts:
            calendar.store.restart()
        calendar.settle()
    calendar.wait(240)
    assert calendar.fired == ["12:03", "12:01", "12:02", "12:04"]


@pytest.mark.parametrize("seed", range(2))
def test_no_time_fires_twice_whatever_happens(calendar, seed):
    rng = random.Random(seed)
    calendar.put()
    for _ in range(40):
        calendar.time.set_by(rng.choice([0, rng.randint(-300, 300)]))
        if rng.random() < 0.2:
            calendar.store.restart()
        if rng.random() < 0.3:
            calendar.put(line=rng.choice(["* * * * *", "*/2 * * * *"]), paused=rng.random() < 0.2)
        calendar.wait(rng.randint(0, 100))
    assert len(set(calendar.fired)) == len(calendar.fired) > 5


def test_times_in_a_pause_are_dropped(calendar):
    for is_paused in False, True, False:
        assert (calendar.put(paused=is_paused)["nextAt"] is None) == is_paused
        calendar.wait(60)
    assert calendar.fired == ["12:01", "12:03"]


def test_an_at_fires_once_even_if_it_has_passed(calendar):
    calendar.put(line="@yearly")
    for text in "12:00", "12:00", "12:05", "12:00", "12:05":
        calendar.put(line=None, at=moment(f"2031-01-01T{text}Z"))
        calendar.wait(200)
    assert calendar.fired == ["12:00", "12:05"]
    assert calendar.get()["nextAt"] is None


def test_a_time_is_skipped_while_the_last_run_goes_on(calendar):
    calendar.put()
    calendar.wait(120, ends_runs=False)
    (first,) = calendar.unfinished()
    assert first in calendar.get()["problem"]["message"]
    calendar.store.send(Cancel(first))
    calendar.wait(60)
    assert (calendar.fired, calendar.get()["problem"]) == (["12:03"], None)


def test_queued_times_without_a_thread_run_one_after_another(calendar):
    calendar.put(overlap="queue")
    calendar.wait(180, ends_runs=False)
    calendar.store.restart()
    for queued in 2, 1, 0:
        (only,) = calendar.unfinished()
        assert (calendar.get()["queued"], calendar.get()["lastRunId"]) == (queued, only)
        calendar.store.send(Cancel(only))
        calendar.settle(ends_runs=False)
    assert calendar.unfinished() == []


@pytest.mark.parametrize("has_thread", [False, True])
def test_the_queue_is_bounded(calendar, has_thread):
    calendar.put(overlap="queue", run={"threadId": calendar.store.thread() if has_thread else None})
    calendar.wait(60 * (MOST_QUEUED + 5), ends_runs=False)
    assert len(calendar.unfinished()) + calendar.get()["queued"] == MOST_QUEUED + 1
    assert calendar.get()["problem"]["code"] == "run.unfinished"


def test_putting_a_schedule_leaves_no_trace_of_its_trial(calendar):
    store = calendar.store
    calendar.put(run={"arguments": {"text": "long" * 100}})
    tables = "runs", "events", "workspaces", "blobs", "lines"
    assert [store.count(table) for table in tables] == [0] * 5
    assert store.claim() is None


def test_one_that_cannot_submit_says_why_and_stops_no_other(calendar):
    store, run = calendar.store, {"threadId": calendar.store.thread()}
    calendar.put("orphan", run=run)
    calendar.put("damaged")
    calendar.put()
    store.send(DeleteThread(run["threadId"]))
    store.db.execute("UPDATE schedules SET timezone = 'Gone/Away' WHERE name = 'damaged'")
    calendar.wait(120)
    assert calendar.fired == ["12:01", "12:02"]
    assert calendar.get("orphan")["problem"]["code"] == "thread.not_found"
    assert "Gone/Away" in calendar.get("damaged")["problem"]["message"]
    assert calendar.put("orphan", run=run, paused=True)["paused"]
    assert calendar.put("damaged")["nextAt"] == "2031-01-01T12:03:00.000000Z"


def test_a_schedule_goes_with_its_tenant_even_after_its_thread(calendar):
    store = calendar.store
    store.send(CreateThread("t", tenant="acme"))
    calendar.put("of-thread", run={"threadId": "t"})
    calendar.put("of-run", run={"tenant": "acme"})
    calendar.put(run={"tenant": "other"})
    store.send(DeleteThread("t"))
    assert calendar.get("of-thread")["problem"]["code"] == "thread.not_found"
    store.send(DeleteTenant("acme"))
    calendar.wait(60)
    assert calendar.fired == ["12:01"]
    assert store.count("schedules") == store.count("schedule_requests") == 1


def test_many_that_are_due_together_fire_in_slices(calendar):
    store = calendar.store
    store.applier.apply([store.request(command(f"s{number}")) for number in range(250)])
    calendar.time.wait(60)
    store.applier.apply([])
    assert 0 < store.count("runs") <= 100
    while store.applier.seconds_until_due() == 0:
        store.applier.apply([])
    assert store.count("runs") == 250
