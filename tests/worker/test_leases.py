from stepwell_worker.writer.leases import Leases


class Writer:
    def __init__(self):
        self.now = 0.0
        self.leases = Leases(10, lambda: self.now)
        self.leases.update({"a": True, "b": True})

    def listen(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.leases.bus_answered()
        return self.leases.lapsed()


def test_only_a_claim_that_is_not_renewed_lapses():
    writer = Writer()
    assert writer.listen(9) == []
    assert writer.leases.renew(["a", "unknown"]) == ["unknown"]
    assert writer.listen(2) == ["b"]


def test_a_writer_that_was_frozen_listens_for_a_whole_lease_first():
    writer = Writer()
    writer.now += 100
    assert writer.leases.lapsed() == []
    assert writer.listen(10) == []
    assert writer.listen(1) == ["a", "b"]


def test_an_outage_of_the_bus_however_short_starts_the_lease_again():
    writer = Writer()
    writer.listen(9)
    writer.leases.bus_failed()
    assert writer.listen(10) == []
    assert writer.listen(1) == ["a", "b"]
