"""Many costly requests at once: they take turns, and small ones pass them."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import QueryParams
from starlette.requests import Request

from stepwell_api.backend.reader import QUICK_THREADS, Reader
from stepwell_api.http import bodies, buffers
from stepwell_api.http.budgets import BodyBudgets, Budget
from stepwell_api.http.counting import ValueCounter
from stepwell_api.http.queries import Query
from stepwell_api.http.requests import ThreadRequest
from stepwell_store.db.database import last_position
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import StepwellError
from tests.support.api import body, refusal
from tests.support.steps import KIB, MIB, call, write
from tests.support.store import Store
from tests.support.waiting import PATIENCE

AWKWARD = st.text('a,[]{}"\\ :é', max_size=6)
JSON = st.recursive(
    st.none() | st.integers() | AWKWARD,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(AWKWARD, inner, max_size=4),
)
HEAD = (
    b"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n"
)


def values_in(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + (sum(map(values_in, inner)) if isinstance(value, dict | list) else 0)


def with_values(count):
    """A run that fails at its first step, so that the second's arguments are only stored."""
    request = {"script": [call("absent"), call("absent", value=[])]}
    request["script"][1]["arguments"]["value"] += [{}] * (count - values_in(request))
    return json.dumps(request).encode()


@given(JSON, st.sampled_from([None, 0, 2]))
def test_values_are_counted_however_the_text_is_cut(value, indent):
    text, expected = json.dumps(value, indent=indent).encode(), values_in(value)
    for size in 1, 2, 3, 7, len(text):
        counter = ValueCounter()
        for start in range(0, len(text), size):
            counter.feed(text[start : start + size])
            assert counter.count <= expected
        assert counter.count == expected


@given(st.lists(st.sampled_from(["a", "=", "&", "+", "%41", "%", "%c3%a9", "%ff", ";", "é"])))
def test_a_query_is_read_as_starlette_reads_it(parts):
    text = "".join(parts).encode()
    ours, theirs = Query(text), QueryParams(text)
    assert (ours.multi_items(), dict(ours)) == (theirs.multi_items(), dict(theirs))


def test_one_value_too_many_is_refused(api):
    response = api.post_raw("/v1/runs", with_values(limits.REQUEST_VALUES + 1))
    assert refusal(response) == (413, "request.too_large")
    assert "500,000 JSON values" in response.text


def test_too_many_values_are_refused_before_the_rest_is_sent(capped):
    with socket.create_connection(("127.0.0.1", capped.port), PATIENCE) as client:
        client.sendall(HEAD % (16 * MIB) + b"[" + b"{}," * limits.REQUEST_VALUES + b"{}")
        assert client.recv(KIB).startswith(b"HTTP/1.1 413")


def test_eight_full_bodies_take_turns_and_others_are_served(api):
    full = with_values(limits.REQUEST_VALUES).ljust(16 * MIB)
    with ThreadPoolExecutor(8) as pool:
        answers = [pool.submit(api.post_raw, "/v1/runs", full) for _ in range(8)]
        while not all(answer.done() for answer in answers):
            api.run(call("echo"))
    for answer in answers:
        assert api.wait(body(answer.result(), 202))["status"] == "failed"


def test_bodies_that_stop_arriving_hold_nobody_up(capped, api):
    large = json.dumps({"script": [write("a.txt", "x" * MIB)]}).encode().ljust(16 * MIB)
    with ExitStack() as stack:
        for _ in range(6):  # More than the buffers' memory holds.
            slow = socket.create_connection(("127.0.0.1", capped.port), PATIENCE)
            stack.enter_context(slow).sendall(HEAD % len(large) + large[:-1])
        run = api.completed(body(api.post_raw("/v1/runs", large), 202))
        assert api.workspace(run).export("a.txt") == b"x" * MIB
        slow.sendall(b" ")
        assert slow.recv(KIB).startswith(b"HTTP/1.1 202")


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(buffers.MEMORY, "most", 0)
    monkeypatch.setattr(buffers.DISK, "most", 0)


@pytest.mark.usefixtures("no_room")
def test_with_the_buffers_full_a_slow_body_gives_way(monkeypatch):
    monkeypatch.setattr(bodies, "_OVERFLOW_SECONDS", 0.05)
    budgets, used = BodyBudgets(), (buffers.MEMORY.used, buffers.DISK.used)

    async def post(*chunks, ends):
        arriving = asyncio.Queue()
        for chunk in chunks:
            arriving.put_nowait({"type": "http.request", "body": chunk, "more_body": True})
        if ends:
            arriving.put_nowait({"type": "http.request"})
        request = Request({"type": "http", "headers": []}, arriving.get)
        sent = bodies.JsonBody(request, ThreadRequest, False, budgets)
        try:
            return (await sent.read()).id
        except StepwellError as error:
            return error.code
        finally:
            await sent.close()

    async def both():
        start = b'{"id":'.ljust(MIB)
        return await asyncio.gather(post(start, ends=False), post(start, b'"a"}', ends=True))

    assert asyncio.run(both()) == ["store.unavailable", "a"]
    assert (buffers.MEMORY.used, buffers.DISK.used) == used


@pytest.mark.usefixtures("no_room")
def test_with_the_buffers_full_only_a_large_response_is_refused():
    assert buffers.held(b"small") == b"small"
    with pytest.raises(StepwellError, match="slow clients"):
        buffers.held(bytes(MIB))


def test_a_budget_serves_in_order_and_outlives_a_waiter_that_leaves():
    async def main():
        budget, served = Budget(10), []

        async def take(name, amount):
            async with budget.taking(amount):
                served.append(name)

        async with AsyncExitStack() as first:
            await first.enter_async_context(budget.taking(6))
            tasks = [asyncio.create_task(take(*one)) for one in (("a", 10), ("b", 9), ("c", 1))]
            await asyncio.sleep(0)
            tasks[0].cancel()
            await asyncio.wait(tasks[:1])
            assert served == []
        await asyncio.wait(tasks)
        await take("all", 10)
        return served

    assert asyncio.run(asyncio.wait_for(main(), PATIENCE)) == ["b", "c", "all"]


def test_a_small_read_passes_any_number_of_slow_ones(tmp_path):
    may_end = threading.Event()

    def slow(db):
        rows = db.execute("WITH n(i) AS (VALUES (1) UNION ALL SELECT i FROM n) SELECT i FROM n")
        next(row for row in rows if may_end.is_set())
        return last_position(db)

    async def main(store, reader):
        reads = [asyncio.create_task(reader.run_in_thread(slow)) for _ in range(4 * QUICK_THREADS)]
        await asyncio.sleep(0)
        try:
            await asyncio.wait_for(reader.run_in_thread(last_position), PATIENCE)
            assert not any(read.done() for read in reads)
        finally:
            may_end.set()
        assert set(await asyncio.gather(*reads)) == {last_position(store.db)}
        # A read that was broken off keeps no snapshot open.
        store.write(store.thread(), {"a.txt": ""})
        assert store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall() == [(0, 0, 0)]

    with Store(tmp_path / "db") as store, closing(Reader(store.path)) as reader:
        asyncio.run(main(store, reader))
