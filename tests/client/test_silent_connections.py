"""The server closes a connection whose request has stopped arriving, and no other."""

import socket
from contextlib import ExitStack

import httpx
import pytest

import stepwell
from stepwell.runtime import http_server
from tests.support.steps import call
from tests.support.waiting import PATIENCE

GET = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST /v1/threads HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
HALF_A_BODY = POST + b"Content-Length: 200000\r\n\r\n" + b" " * 100_000


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("STEPWELL_TOKEN", raising=False)
        with stepwell.local(tmp_path_factory.mktemp("silent"), port=0) as client:
            yield client


@pytest.fixture
def connect_to(impatient, monkeypatch):
    monkeypatch.setattr(http_server, "REQUEST_SILENCE_SECONDS", 0.5)
    address = ("127.0.0.1", httpx.URL(impatient.url).port)
    with ExitStack() as stack:

        def connect_to(sent):
            connection = stack.enter_context(socket.create_connection(address, PATIENCE))
            connection.sendall(sent)
            return connection

        yield connect_to


def until(connection, marker):
    received = b""
    while marker not in received:
        received += (chunk := connection.recv(65536))
        assert chunk, received
    return received


@pytest.mark.parametrize(
    "sent",
    [b"", GET[:9], GET[:-2], HALF_A_BODY, POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"],
    ids=["nothing", "half a line", "half a head", "half a body", "no last chunk"],
)
def test_a_request_that_stops_is_dropped(connect_to, sent):
    assert connect_to(sent).recv(1) == b""


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (GET, GET[:9]),
        (GET, b"\r\n"),
        (GET + POST + b"Content-Length: 2\r\n\r\n{", b""),
        (POST + b"Content-Length: 99999999\r\n\r\n", b"{"),
    ],
    ids=["a second request", "a stray line end", "pipelined", "the rest of a refused body"],
)
def test_so_is_one_that_stops_after_an_answer(connect_to, first, then):
    connection = connect_to(first)
    until(connection, b"}")
    connection.sendall(then)
    while connection.recv(65536):
        pass


def test_a_quiet_stream_and_an_idle_connection_stay_open(connect_to, impatient):
    head = b"GET /v1/events/stream?after=latest HTTP/1.1\r\nHost: localhost\r\n"
    streams = [
        connect_to(head + more + b"\r\n")
        for more in (b"", b"Connection: Upgrade\r\nUpgrade: h2c\r\n")
    ]
    idle = connect_to(GET)
    until(idle, b"}")
    for stream in streams:
        until(stream, b"id: ")
    assert connect_to(b"").recv(1) == b""  # The time allowed has passed.
    impatient.runs.create([call("list_files")])
    for stream in streams:
        until(stream, b"run.queued")
    idle.sendall(GET)
    assert until(idle, b"}").startswith(b"HTTP/1.1 200")


def test_a_slow_upload_has_its_time_again_with_each_byte(connect_to, monkeypatch):
    upload = connect_to(POST + b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n")
    until(upload, b"100 Continue\r\n\r\n")
    monkeypatch.setattr(http_server, "REQUEST_SILENCE_SECONDS", PATIENCE)
    upload.sendall(b"{")
    until(connect_to(GET), b"}")
    monkeypatch.setattr(http_server, "REQUEST_SILENCE_SECONDS", 0.5)
    assert connect_to(b"").recv(1) == b""
    upload.sendall(b"}")
    assert until(upload, b"}").startswith(b"HTTP/1.1 201")
