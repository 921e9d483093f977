"""Proof that the checker of workflows can fail."""

from types import SimpleNamespace

import pytest

from tests.faults.checker import Checker
from tests.faults.cluster import Cluster
from tests.faults.errands import Errands
from tests.faults.readers import Readers
from tests.support.waiting import wait_for

PROMISES = {
    "replay": "no settled step executed again",
    "signal-taken": "a signal is taken once",
    "signal-kept": "no signal is lost",
    "child-start": "a child starts once",
    "child-merge": "a child merges once",
    "held-changes": "no held or rejected change is seen",
    "rejection": "a call executes only if approved",
}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    no_scripts = SimpleNamespace(errors=[], keys={}, in_flight=set())
    with Cluster(tmp_path_factory.mktemp("guards"), "embedded", 10, broken="none yet") as cluster:
        cluster.bring_up(*cluster.roles)
        cluster.wait_until_healthy()
        readers = Readers(cluster, no_scripts)
        yield cluster, no_scripts, readers
        readers.stop()


@pytest.mark.parametrize(("guard", "promise"), PROMISES.items())
def test_a_build_without_a_guard_is_caught(watched, guard, promise):
    cluster = watched[0]
    cluster.broken.write_text(guard)
    errands = Errands(cluster.api, seed=0)
    errands.undisturbed = [None, None]  # Another promise than that of equal endings has to tell.
    checker = Checker(*watched, errands, SimpleNamespace(errors=[]))

    def is_caught():
        checker.check_so_far()
        return any(violation.startswith(promise) for violation in checker.violations)

    errands.start(clients=2)
    try:
        wait_for(is_caught, f"a breach of {promise!r}")
    finally:
        errands.is_abandoned = True
        errands.stop()
        wait_for(lambda: not errands.is_busy(), "the clients to stop")
        for errand in errands.all:
            cluster.api.cancel({"runId": errand.run_id})
