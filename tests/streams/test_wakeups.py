"""A commit wakes the streams that it concerns: all of those, and no others."""

import asyncio
import random
from contextlib import ExitStack, closing
from itertools import product
from types import SimpleNamespace

import pytest

from stepwell_api.backend.reader import Reader
from stepwell_api.backend.wakeups import Changes, FeedTopic, RunTopic
from stepwell_store.db.database import last_position
from stepwell_store.protocol import codec
from stepwell_store.protocol.messages import Cancel, DeleteThread
from stepwell_store.read import events, runs, threads
from tests.support.consumers import Follower, feed
from tests.support.steps import call, write
from tests.support.store import Store
from tests.support.waiting import wait_for

TYPES = ["run.completed", "run.cancelled", "workspace.deleted"]


@pytest.mark.parametrize("seed", range(3))
def test_a_signal_is_set_just_when_its_stream_has_something_to_read(tmp_path, seed):
    rng = random.Random(seed)

    def commit_something(store, names):
        thread = rng.choice([*names, None])
        match rng.randrange(12):
            case 0 if thread and len(names) > 2:
                assert store.send(DeleteThread(thread)).kind == "receipt"
                names.remove(thread)
            case 1 | 2 | 3:
                store.send(Cancel(store.submit(thread)))
            case _:
                store.write(thread, {"a.txt": "text"})

    def has_news(store, after, name, kind):
        return bool(events.feed(store.db, after, 1, events.Filter(kind and {kind}, name)).events)

    async def check(store, changes, stack):
        names = [store.thread() for _ in range(5)]
        ids = {name: threads.workspace_of(store.db, name) for name in names} | {None: None}
        signals = {
            (name, kind): stack.enter_context(changes.following(FeedTopic(ids[name], kind)))
            for name, kind in product(ids, [*TYPES, None])
        }
        for _ in range(30):
            before, due = last_position(store.db), set()
            for _ in range(rng.randint(1, 3)):
                after = last_position(store.db)
                commit_something(store, names)
                due |= {key for key in signals if has_news(store, after, *key)}
                if rng.random() < 0.5:
                    changes.check()
                    await asyncio.sleep(0)
            changes.check()
            await asyncio.sleep(0)
            assert {key for key, signal in signals.items() if await signal.wait(0)} == due
            for key in due:  # What a stream then skips has nothing for it.
                page = events.feed(store.db, before, 1, events.Filter(key[1] and {key[1]}, key[0]))
                assert all(signals[key].quiet_through < event.position for event in page.events)

    run_with_changes(tmp_path, check)


def test_a_wait_for_a_runs_end_sleeps_through_its_steps_and_other_runs(tmp_path):
    async def check(store, changes, stack):
        run_id = store.submit()
        run = runs.head(store.db, run_id).id
        signals = [stack.enter_context(changes.following(RunTopic(run, end))) for end in (0, 1)]

        async def woken():
            changes.check()
            await asyncio.sleep(0)
            return [await signal.wait(0) for signal in signals]

        store.claim()
        assert await woken() == [True, False]
        store.write(store.thread(), {"a.txt": ""})
        assert await woken() == [False, False]
        store.send(Cancel(run_id))
        assert await woken() == [True, True]

    run_with_changes(tmp_path, check)


def run_with_changes(folder, check):
    """The test calls `Changes.check` where the bus would."""

    async def main(store, reader):
        changes = Changes(reader, SimpleNamespace(watch=lambda _: lambda: None))
        async with changes.listening():
            with ExitStack() as stack:
                await check(store, changes, stack)

    with Store(folder / "db") as store, closing(Reader(store.path)) as reader:
        asyncio.run(main(store, reader))


def test_filtered_streams_miss_nothing_among_busy_threads(api):
    names = [api.thread() for _ in range(3)]
    filters = [
        {"threadId": name} | ({"types": types} if types else {})
        for name, types in product(names, [None, "run.completed", "tool.call,run.completed"])
    ]
    followers = [
        Follower(str(api.http.build_request("GET", "/v1/events/stream", params=wanted).url))
        for wanted in filters
    ]
    rng, script = random.Random(1), [call("echo"), write("a.txt", "text")]
    for _ in range(4):
        batch = [{"script": script, "threadId": rng.choice([*names, None])} for _ in range(10)]
        for run in api.submit_batch(batch):
            api.completed(run)
    for wanted, follower in zip(filters, followers, strict=True):
        expected = codec.dumps(feed(api, **wanted))
        wait_for(lambda f=follower, e=expected: codec.dumps(f.events) == e, f"all of {wanted}")
        follower.stop()
