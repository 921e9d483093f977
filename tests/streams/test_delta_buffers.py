"""What waits on live text's way: it is bounded, true to its offsets, and wakes only its readers."""

import asyncio
import random
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from stepwell_api.backend import live_text as readers
from stepwell_api.backend.wakeups import Signal
from stepwell_store.protocol import deltas
from stepwell_store.protocol.deltas import DELTA_CHARACTERS, Attempt, Delta
from stepwell_store.read.cursors import Cursor
from stepwell_worker.bus import live_text as senders
from stepwell_worker.bus.local import LocalBus

FIRST = Attempt(1, 1)


@pytest.mark.parametrize("seed", range(5))
def test_an_outbox_is_bounded_and_what_it_keeps_is_at_its_offset(seed, monkeypatch):
    monkeypatch.setattr(senders, "_ATTEMPT_CHARACTERS", 100)
    monkeypatch.setattr(senders, "_PROCESS_CHARACTERS", 250)
    rng, wakes = random.Random(seed), []
    outbox = senders.DeltaOutbox(lambda: wakes.append(1))
    said = dict.fromkeys("abcd", "")
    sources = {run: senders.LiveText(run, FIRST) for run in said}
    for turn in range(1, 50):
        for run in rng.choices("abcd", k=rng.randint(1, 30)):
            piece = "".join(rng.choices("ab\n😀é", k=rng.choice([1, 3, 150])))
            outbox.add(sources[run], piece)
            said[run] += piece
        sent = list(deltas.decode(outbox.take(), said))
        assert len(wakes) == turn
        assert 0 < sum(len(delta.text) for delta in sent) <= 250
        assert all(said[d.run_id].startswith(d.text, d.offset) and d.text for d in sent)


def with_readers(check):
    async def main():
        bus = LocalBus()
        live = readers.LiveText(SimpleNamespace(listen=bus.listen, problem=lambda: None))
        await live.start()

        async def send(*sent, frame=None):
            bus.publish(frame or deltas.encode(sent))
            await asyncio.sleep(0)

        with ExitStack() as stack:

            def follow(run):
                signal = Signal()
                following = live.following(run, Cursor(FIRST, True, 3), signal)
                return stack.enter_context(following), signal

            await check(live, follow, send)
        assert live.characters == 0

    asyncio.run(main())


def test_a_delta_wakes_only_its_runs_readers_and_a_damaged_frame_nobody(caplog):
    async def check(_, follow, send):
        (mine, my_signal), (other, other_signal) = follow("a"), follow("b")
        for frame in b"\xff", b"7", b'[["b",1,1,0,null]]', b"[[]]":
            await send(frame=frame)
        await send(Delta("a", FIRST, 0, "x"), Delta("c", FIRST, 0, "?"), Delta("a", FIRST, 1, "y"))
        assert (my_signal._event.is_set(), other_signal._event.is_set()) == (True, False)
        assert not await my_signal.wait(0)  # So the store is not read.
        assert (mine.take_current(), other.take_current()) == (Delta("a", FIRST, 0, "xy"), None)

    with_readers(check)
    assert caplog.messages.count("delta.undecodable") == 4


def test_a_fenced_workers_text_is_dropped_and_its_successors_waits_for_the_events():
    async def check(_, follow, send):
        (follower, signal), second = follow("a"), Attempt(1, 2)
        await send(early := Delta("a", second, 0, "new"))
        assert await signal.wait(0)
        assert follower.take_current() is None
        await follower.move_to(Cursor(second, True, 4))
        assert follower.take_before(readers.Ending(4, FIRST)) is None
        await send(Delta("a", FIRST, 0, "old"))
        assert follower.take_before(readers.Ending(5, second)) is None
        assert (follower.take_current(), follower.take_current()) == (early, None)

    with_readers(check)


def test_stopped_readers_share_a_bound_and_leave_room_for_one_that_reads():
    async def check(live, follow, send):
        stopped, (reading, _) = [follow("a") for _ in range(30)], follow("a")
        for number in range(100):
            await send(
                delta := Delta("a", FIRST, number * DELTA_CHARACTERS, "x" * DELTA_CHARACTERS)
            )
            assert reading.take_current() == delta
        assert live.characters < 2**23 + len(stopped) * DELTA_CHARACTERS

    with_readers(check)
