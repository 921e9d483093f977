import os
import random
import traceback
from itertools import islice

import pytest

from stepwell import StepwellError
from stepwell.client.server import Server
from stepwell_store.protocol.hosts import is_on_this_host
from tests.client.proxy import answer
from tests.support.process import free_port
from tests.support.steps import call

LOST = 0  # The server does the work, and none of its answer comes back.
BUSY = answer(503, b'{"error": {"code": "store.unavailable", "message": "Later."}}')


def test_lost_answers_make_nothing_twice(connect, proxy, client):
    flaky, before = connect(proxy.url), len(list(client.threads.list()))
    proxy.faults += [LOST, BUSY]
    thread = flaky.threads.create(metadata={"a": (1, 2)})
    proxy.faults += [LOST, answer(502)]
    first = flaky.runs.create([call("echo")], thread_id=thread.id)
    proxy.faults += [LOST]
    (second,) = flaky.runs.create_batch([{"script": [call("echo")], "thread_id": thread.id}])

    assert len(list(client.threads.list())) == before + 1
    assert [run.id for run in client.runs.list(thread_id=thread.id)] == [second.id, first.id]
    proxy.faults += [LOST]
    with pytest.raises(StepwellError, match=r"thread\.exists"):
        flaky.threads.create(thread.id, metadata={"another": "thread"})


def test_a_resume_whose_answer_was_lost_succeeds(connect, proxy, client, probe):
    files = client.threads.workspace(thread_id := client.threads.create().id)
    run = client.runs.create([probe.call("flaky", failures=3)], thread_id=thread_id)
    assert client.runs.wait(run.id).error.code == "tool.failed"
    proxy.faults += [LOST]

    assert connect(proxy.url).runs.resume(run.id).status != "failed"
    assert client.runs.wait(run.id).status == "completed"
    assert files.read("flaky.txt").version == 1


def test_streams_cut_anywhere_have_no_gap_or_repeat(connect, proxy, client):
    thread, cuts = client.threads.create(), random.Random(7)
    run = client.runs.create([call("echo", value="é" * 40)] * 12, thread_id=thread.id)
    client.runs.wait(run.id)
    expected, flaky = list(client.events.list(thread_id=thread.id)), connect(proxy.url)
    assert len(expected) == 27

    for events in flaky.runs.events(run.id), islice(flaky.events.follow(thread_id=thread.id), 27):
        proxy.faults += [200, BUSY, *(cuts.randrange(700, 1500) for _ in range(5))]
        assert list(events) == expected
        assert not proxy.faults
    assert list(flaky.runs.events(run.id, after=25)) == expected[25:]


@pytest.mark.parametrize(
    ("fault", "code", "tries"),
    [
        (BUSY, "store.unavailable", 2),
        (LOST, "client.unreachable", 2),
        (answer(404, b"<html>"), "client.bad_response", 1),
        (answer(200, b"<html>"), "client.bad_response", 1),
    ],
    ids=["busy", "lost", "foreign error", "foreign page"],
)
@pytest.mark.parametrize("what", ["list", "follow"])
def test_retries_are_bounded(connect, proxy, fault, code, tries, what):
    proxy.faults += [fault] * 5
    with pytest.raises(StepwellError) as raised:
        next(getattr(connect(proxy.url, retries=1).events, what)())
    assert (raised.value.code, len(proxy.heads)) == (code, tries)


def test_the_token_is_sent_and_never_shown(connect, proxy, monkeypatch):
    monkeypatch.setenv("STEPWELL_TOKEN", " s3cret\n")
    connect(proxy.url).threads.create()
    connect(proxy.url, token="other").threads.create()
    assert "Bearer s3cret\r\n" in proxy.heads[0]
    assert "Bearer other\r\n" in proxy.heads[1]

    url, secret = f"http://127.0.0.1:{free_port()}", "s3cret"
    client = connect(url, retries=0)
    with pytest.raises(StepwellError, match=url) as unreachable:
        client.runs.get("r")
    with pytest.raises(StepwellError, match="token") as malformed:
        connect(url, token=f"{secret}\nx")
    shown = [traceback.format_exception(each.value) for each in (unreachable, malformed)]
    assert secret not in repr([shown, client, vars(client)])


@pytest.mark.parametrize("url", ["localhost:8787", "", "http://", "http://me:pw@localhost"])
def test_a_bad_url_is_refused_at_once(connect, url):
    with pytest.raises(StepwellError, match=r"config\.invalid"):
        connect(url)


def test_following_from_latest_reconnects_from_where_it_began(connect, proxy, client):
    thread = client.threads.create()
    old, new = (
        client.runs.wait(client.runs.create([call("echo")], thread_id=thread.id).id) for _ in "ab"
    )
    start = list(client.runs.events(old.id))[-1].position
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
    proxy.faults += [head + b"id: %d\n\n" % start]
    first = next(connect(proxy.url).events.follow(after="latest", thread_id=thread.id))
    assert (first.run_id, first.type) == (new.id, "run.queued")


@pytest.fixture
def http_proxy(proxy, monkeypatch):
    """Named by the environment. It answers by itself, and passes nothing on."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    proxy.faults += [answer(200, b'{"tools": []}')]
    return proxy


@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost"])
def test_a_server_on_this_host_is_reached_without_the_proxy(connect, server, http_proxy, host):
    assert connect(f"http://{host}:{server.port}", retries=0).file_tools()
    assert http_proxy.heads == []


def test_any_other_is_reached_through_it(connect, http_proxy):
    assert connect("http://stepwell.invalid", retries=0).file_tools() == []
    assert http_proxy.heads[0].startswith("GET http://stepwell.invalid/v1/file-tools ")


@pytest.mark.parametrize(
    ("host", "is_here"),
    [
        *((host, True) for host in ("127.8.9.1", "[::1]", "0.0.0.0", "localhost.", "a.localhost")),
        *((host, False) for host in ("192.0.2.1", "localhost.invalid", "127.0.0.1.invalid")),
    ],
)
def test_which_hosts_are_this_one(host, is_here):
    assert is_on_this_host(Server(f"http://{host}:8787", None, 1, 0).url) == is_here
