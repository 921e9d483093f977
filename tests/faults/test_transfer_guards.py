"""Proof that the checks of uploads, packing and deletion can fail."""

import random

import pytest

from tests.faults.cluster import Cluster
from tests.faults.history import Violation
from tests.faults.remains import Remains
from tests.faults.transfers import Transfers

# They share a store, so those that leave something in it come after those that it would mislead.
PROMISES = [
    ("failed-file", "race", "a streamed file appears with its step's result or never"),
    ("download", "share", "no download that looks whole is wrong"),
    ("chunk-shared", "share", "every version reads back"),
    ("chunk-kept", "race", "no chunk remains"),
    ("claim-release", "race", "no upload outlasts its run"),
    ("base-kept", "edit", "no base of a deleted thread remains"),
    ("base-dropped", "edit", "every version reads back"),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("guards"), "embedded", 10, broken="none yet") as cluster:
        cluster.bring_up(*cluster.roles)
        cluster.wait_until_healthy()
        yield cluster


@pytest.mark.parametrize(("guard", "scenario", "promise"), PROMISES)
def test_a_build_without_a_guard_is_caught(cluster, guard, scenario, promise):
    transfers = Transfers(cluster, guard)
    earlier = cluster.query("SELECT hash FROM uploads JOIN blobs ON blobs.id = blob")
    transfers.posted_hashes.update(each.hex() for (each,) in earlier)
    shelf = transfers.shelf()
    cluster.broken.write_text(guard)
    with pytest.raises(Violation, match=f"^{promise}"):
        getattr(transfers, scenario)(shelf, random.Random(guard))
        for check in Remains(cluster, transfers, patience=2).checks():
            check()
