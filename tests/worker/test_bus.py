"""One suite for both buses."""

import queue
import threading

import fakeredis
import pytest

from stepwell_store.protocol.bus import BusError, Presence, Worker
from stepwell_store.protocol.messages import Receipt, Renew, Request
from stepwell_worker.bus import wire
from stepwell_worker.bus.caller import Caller
from stepwell_worker.bus.local import LocalBus
from stepwell_worker.bus.redis import RedisBus
from stepwell_worker.bus.redis_connections import connect
from stepwell_worker.writer import inbox as inboxes
from stepwell_worker.writer.inbox import Inbox

WRITER = Presence("store-1", "here")


@pytest.fixture(params=["in-process", "fakeredis", "redis"])
def bus(request, tmp_path):
    if request.param == "in-process":
        return LocalBus()
    if request.param == "fakeredis":
        return RedisBus(fakeredis.FakeRedis(server=fakeredis.FakeServer()), "test")
    return RedisBus(connect(request.getfixturevalue("redis_server").url), tmp_path.name)


def test_requests_arrive_in_order_on_their_own_lane(bus):
    for request in (b"1", b"\x00\xff", b"3"):
        bus.send("writes", request)
    assert bus.receive("leases", 10, 100, 0) == []
    assert bus.receive("writes", 10, 100, 1) == [b"1", b"\x00\xff", b"3"]


def test_a_batch_is_bounded_by_count_and_by_bytes_and_loses_nothing(bus):
    for number in range(10):
        bus.send("writes", bytes([number]) * 100)
    by_count, by_bytes = bus.receive("writes", 3, 10_000, 1), bus.receive("writes", 99, 150, 1)
    assert len(by_count) == 3
    assert 1 <= len(by_bytes) <= 3
    rest = bus.receive("writes", 99, 10_000, 1)
    assert [request[0] for request in by_count + by_bytes + rest] == list(range(10))


def test_a_receiver_is_woken_by_a_request(bus):
    threading.Timer(0.05, bus.send, ("queries", b"late")).start()
    assert bus.receive("queries", 10, 100, 5) == [b"late"]


def test_a_reply_reaches_only_its_address(bus):
    mailbox = bus.mailbox("me")
    bus.reply({"other": b"not mine", "me": b"mine"})
    assert mailbox.receive(5) == b"mine"
    assert mailbox.receive(0.01) is None


def test_closing_a_mailbox_ends_its_wait(bus):
    mailbox = bus.mailbox("me")
    threading.Timer(0.05, mailbox.close).start()
    assert mailbox.receive(5) == b""


def test_a_commit_wakes_a_watcher(bus):
    woken = threading.Event()
    stop = bus.watch(lambda _: woken.set())
    bus.reply({}, "events")
    assert woken.wait(5)
    stop()


def test_a_namespace_has_one_database_and_one_writer(bus):
    assert (bus.roster.writer(), bus.roster.store_id()) == (None, None)
    assert bus.roster.register(WRITER) == bus.roster.writer() == WRITER
    assert bus.roster.register(Presence("store-1", "copy")) == WRITER
    bus.roster.withdraw(Presence("store-1", "copy"))
    assert bus.roster.writer() == WRITER
    bus.roster.withdraw(WRITER)
    assert bus.roster.register(Presence("store-2", "here")).store_id == "store-1"
    assert (bus.roster.writer(), bus.roster.store_id()) == (None, "store-1")


def test_a_higher_epoch_has_the_namespace_for_good_and_silences_the_lower():
    server = fakeredis.FakeServer()
    old, new = (RedisBus(fakeredis.FakeRedis(server=server), "ours") for _ in range(2))
    restored = Presence("store-1", "elsewhere", epoch=1_800_000_000_000_001)
    old.roster.register(WRITER)
    assert new.roster.register(restored) == WRITER
    old.reply({"me": b"in time"})

    assert new.roster.register(restored, has_served=True) == new.roster.writer() == restored
    new.roster.withdraw(restored)
    assert old.roster.register(WRITER, has_served=True).epoch == restored.epoch
    assert (old.roster.writer(), old.roster.epoch("store-1")) == (None, restored.epoch)
    old.reply({"me": b"too late"})
    new.reply({"me": b"current"})
    assert [old.mailbox("me").receive(1) for _ in range(2)] == [b"in time", b"current"]


def test_a_lost_request_is_sent_again(bus):
    bus.roster.register(WRITER)
    caller, inbox, answers = Caller(bus), Inbox(bus, "leases"), queue.Queue()
    caller.start("leases", Renew(["t"]), answers.put)
    (lost,) = inbox.take(5)
    (copy,) = inbox.take(5)
    assert copy == lost
    inbox.answer([(copy, Receipt("heard"))])
    assert answers.get(timeout=5) == Receipt("heard")
    caller.close()


def test_copies_of_what_is_waiting_or_was_just_answered_are_dropped_undecoded(bus, monkeypatch):
    monkeypatch.setattr(inboxes, "_CROSSING_SECONDS", 60)
    first, second = (wire.encode(Request(name, "me", Renew([]))) for name in "ab")
    inbox = Inbox(bus, "leases")
    bus.send("leases", wire.join([first, first[:20], second]))
    taken = inbox.take(5)
    assert [request.id for request in taken] == ["a", "b"]
    inbox.answer([(taken[0], Receipt())])
    bus.send("leases", wire.join([first, second]))
    assert [request.id for request in inbox.take(5)] == ["b"]


def test_an_undecodable_request_is_dropped_and_its_sender_told(bus, caplog):
    mailbox = bus.mailbox("me")
    bus.send("writes", b"\x80not json")
    bus.send("writes", b'{"id": "1", "reply_to": "me", "body": {"kind": "from_the_future"}}')
    assert Inbox(bus, "writes").take(1) == []
    assert b"request.invalid" in mailbox.receive(5)
    assert caplog.messages.count("request.undecodable") == 2


def test_redis_keys_are_namespaced_and_replies_expire():
    client = fakeredis.FakeRedis(server=fakeredis.FakeServer())
    bus = RedisBus(client, "ours")
    bus.roster.register(WRITER)
    bus.send("writes", b"x")
    bus.reply({"gone": b"x"})
    assert all(key.startswith(b"ours:") for key in client.scan_iter())
    assert client.ttl("ours:reply:gone") > 0


def test_an_outage_is_a_bus_error():
    server = fakeredis.FakeServer()
    server.connected = False
    with pytest.raises(BusError):
        RedisBus(fakeredis.FakeRedis(server=server), "ours").send("writes", b"x")


def test_workers_are_listed_until_they_leave(bus):
    first, second = Worker("a", 1, ("default",), 4), Worker("b", 2, ("default", "gpu"), 1)
    for worker in (first, second, first):
        bus.roster.heartbeat(worker, is_present=True)
    assert sorted(bus.roster.workers(), key=repr) == [first, second]
    bus.roster.heartbeat(first, is_present=False)
    assert bus.roster.workers() == [second]


def test_every_listener_has_what_was_published_once_it_has_caught_up(bus):
    heard = [], []
    listeners = [bus.listen(frames.append) for frames in heard]
    for listener in listeners:
        listener.catch_up()
    sent = [b"[%d]" % number for number in range(50)]
    for frame in sent:
        bus.publish(frame)
    for listener, frames in zip(listeners, heard, strict=True):
        listener.catch_up()
        assert frames == sent
        listener.close()
