"""`[retention] idle` on a real store, with a clock that the test sets."""

import pytest

from stepwell_store.apply.applier import Applier
from stepwell_store.apply.batch import Policy
from stepwell_store.db.database import rows
from stepwell_store.protocol.messages import CreateThread, DeleteSchedule
from tests.store.test_clock_changes import HOUR, clocks  # noqa: F401
from tests.store.test_schedules import command
from tests.support.store import Store

DAY = 24 * HOUR


class Retaining(Store):
    def open(self):
        super().open()
        self.applier = Applier(self.db, Policy(10, 2**20, idle_seconds=30 * DAY))

    def settle(self):
        commits = 0
        while self.applier.seconds_until_due() == 0:
            self.applier.apply([])
            commits += 1
            assert commits < 500
        return commits

    def wait(self, days):
        for _ in range(days):
            self.time.wait(DAY + 0.01)
            self.settle()

    def kept(self):
        return {row.name for row in rows(self.db, "SELECT * FROM workspaces") if not row.deleted_at}


@pytest.fixture
def store(clocks, tmp_path):  # noqa: F811
    with Retaining(tmp_path / "store.db") as store:
        store.time = clocks
        store.settle()
        yield store


def test_what_has_been_idle_goes_and_the_rest_stays(store):
    idle, used, scheduled = store.thread(), store.thread(), store.thread()
    ended = store.write(None, {"a": "1"})
    store.send(command(line="@yearly", run={"threadId": scheduled}, paused=True))
    store.wait(29)
    store.write(used, {"a": "2"})
    assert store.kept() == {idle, used, scheduled, ended}
    waiting = store.submit()
    store.wait(2)
    assert store.kept() == {used, scheduled, waiting}
    assert store.applier.seconds_until_due() == pytest.approx(DAY)
    store.send(DeleteSchedule("s"))
    store.wait(30)
    assert store.kept() == {waiting}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("jump", [365 * DAY, -365 * DAY])
def test_a_clock_that_is_wrong_for_a_while_costs_nothing(store, jump, restarts):
    threads = {store.thread()}
    store.time.wait(DAY - 60)
    for seconds in jump, -jump:
        store.time.set_by(seconds)
        if restarts:
            store.restart()
        store.settle()
        threads.add(store.thread())
        store.time.wait(HOUR)
        store.settle()
    store.wait(27)
    assert store.kept() == threads
    store.wait(5)
    assert len(store.kept()) == (jump > 0)  # The one that is dated next year.


def test_a_pass_goes_in_slices_and_on_after_a_restart(store):
    store.applier.apply([store.request(CreateThread(f"t{number}")) for number in range(450)])
    store.time.wait(40 * DAY)
    store.settle()
    assert len(store.kept()) == 450
    store.time.wait(DAY + 1)
    store.applier.apply([])
    assert 250 <= len(store.kept()) < 450
    store.restart()
    store.settle()
    assert store.kept() == set()
