"""Counts over time agree with the runs that they count, and stay small."""

import random
from collections import Counter
from datetime import datetime

from stepwell_store.db.database import rows, scalar, transaction
from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import Cancel, Complete, Fail, Failure, Resume
from stepwell_store.read.activity import over_time
from tests.support.store import CALL, turn

MINUTE = 60 * clock.SECOND
HOUR, DAY = 60 * MINUTE, 1440 * MINUTE
NOW = 20_000 * DAY + 7 * HOUR + 123_456_789
ENDS = ("completed", "failed", "cancelled")


def summary(store, tenant=None):
    buckets = over_time(store.db, None, None, tenant, clock.now())["buckets"]
    flows = ("submitted", *ENDS, "requests", "inputTokens", "outputTokens")
    found = {name: sum(each[name] for each in buckets) for name in flows}
    return dict(+Counter(found | {name: buckets[-1][name] for name in ("queued", "running")}))


def record(store, changes):
    with transaction(store.db, write=True):
        store.db.executemany("INSERT INTO status_changes VALUES (NULL, ?, ?, ?, ?)", changes)


def history(count):
    draw, changes = random.Random(16), []
    for _ in range(count):
        at, tenant = NOW - int(500 * DAY * draw.random() ** 6), draw.choice(["", "0", "a", "b"])
        stages = ["", "queued", "running", draw.choice(ENDS)][: draw.choice([2, 3, 4, 4, 4])]
        for stage in range(1, len(stages)):
            changes.append((min(at, NOW), tenant, stages[stage - 1], stages[stage]))
            at += draw.randrange(20 * MINUTE)
    return sorted(changes, key=lambda change: change[0])


def test_each_change_of_a_run_counts_once(store):
    failing = store.submit(tenant="acme")
    store.send(store.claim().event(then=Fail(Failure("tool.failed", "No."))))
    assert summary(store) == {"submitted": 1, "failed": 1}
    store.send(Resume(failing))
    assert summary(store) == {"submitted": 1, "failed": 1, "queued": 1}
    store.claim()
    store.write(None, {"a": "1"})
    store.send(Cancel(store.submit(script=[CALL])))
    store.ask(tenant="zenith")
    store.send(store.claim().event(turn("small", 30, 4), Complete("Done.")))
    store.restart()

    assert summary(store, "acme") == {"submitted": 1, "failed": 1, "running": 1}
    assert summary(store, "") == {"submitted": 2, "completed": 1, "cancelled": 1}
    tokens = {"requests": 1, "inputTokens": 30, "outputTokens": 4}
    assert summary(store, "zenith") == {"submitted": 1, "completed": 1, **tokens}
    runs = {"submitted": 4, "completed": 2, "failed": 1, "cancelled": 1, "running": 1}
    assert summary(store) == runs | tokens
    assert summary(store, "nobody") == {}


def test_any_period_agrees_with_the_changes_themselves(store):
    changes, draw = history(3500), random.Random(1)
    record(store, changes)
    assert 0 < store.count("status_changes") < 4096 < len(changes) / 2
    for _ in range(25):
        until, since = sorted(NOW - int(450 * DAY * draw.random() ** 7) for _ in "ab")[::-1]
        tenant = draw.choice([None, "", "0", "a"])
        found = over_time(store.db, since, until, tenant, NOW)
        width, buckets = found["bucketSeconds"] * clock.SECOND, found["buckets"]
        starts = [clock.from_datetime(datetime.fromisoformat(each["start"])) for each in buckets]
        assert 0 < len(buckets) <= 121
        assert starts == list(range(starts[0], until, width))
        assert starts[0] <= max(since, NOW - 396 * DAY)
        for start, bucket in draw.sample([*zip(starts, buckets, strict=True)], min(len(starts), 3)):
            past = [c for c in changes if c[0] < start + width and tenant in (None, c[1])]
            inside = Counter(status for at, _, _, status in past if at >= start)
            levels = Counter(each[3] for each in past) - Counter(each[2] for each in past)
            assert [bucket[name] for name in ("submitted", *ENDS, "queued", "running")] == [
                *(inside[name] for name in ("queued", *ENDS)),
                *(levels[name] for name in ("queued", "running")),
            ]
    assert over_time(store.db, NOW + DAY, None, None, NOW)["buckets"] == []


def test_old_sums_are_dropped(store):
    record(store, [(NOW - 500 * DAY, "a", "", "queued")] * 4096 + [(NOW, "a", "", "queued")] * 4096)
    assert scalar(store.db, "SELECT min(start) FROM activity WHERE span") == NOW - NOW % DAY
    assert over_time(store.db, None, None, "a", NOW)["buckets"][-1]["queued"] == 8192


def test_a_deleted_tenant_is_in_no_row_and_the_others_are_whole(store):
    record(store, history(2000))

    def others():
        return [over_time(store.db, 0, None, tenant, NOW) for tenant in (None, "", "b")]

    before = others()
    store.db.execute("INSERT INTO leaving_tenants VALUES ('0'), ('a'); DELETE FROM leaving_tenants")
    left = rows(store.db, "SELECT tenant FROM activity UNION SELECT tenant FROM status_changes")
    assert {tenant for (tenant,) in left} == {None, 0, "", "b"}
    assert others() == before
