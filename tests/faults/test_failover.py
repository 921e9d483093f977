from tests.faults.failover import drill


def test_a_replica_that_lags_takes_over_under_load(tmp_path):
    report = drill(tmp_path, seed=0, seconds=2, on_s3=False, lag=0.7)
    assert report.violations == []
    assert report.figures["steps lost"] > 0
    assert len(report.undone) == 4 and all(report.undone.values())
