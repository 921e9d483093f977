"""What large downloads, endless bodies and wide restores cost."""

import random
import socket
import tracemalloc
from contextlib import ExitStack, closing

import pytest

import stepwell
from stepwell_api.http import buffers, responses
from stepwell_store.db import blobs
from tests.support.api import Api, body, refusal
from tests.support.steps import KIB, MIB, file, write_all
from tests.support.waiting import PATIENCE, wait_for

DATA = random.Random(0).randbytes(3 * MIB) * 5
MOST = 16 * MIB
ROUTES = ["/exports?path=a", "/archive"]


@pytest.fixture(scope="module")
def near(tmp_path_factory):
    """The API of a server in this process, so that its reads and its buffers can be watched."""
    folder = tmp_path_factory.mktemp("near")
    (folder / "stepwell.toml").write_text(f"[artifacts]\nmax_file_bytes = {MOST}\n")
    with stepwell.local(folder, port=0) as client, closing(Api(client.url)) as api:
        yield api


@pytest.fixture(scope="module")
def files(near):
    files = near.workspace(near.thread())
    near.completed(body(near.http.put(f"{files.route}/files/a", content=DATA), 202))
    return files


@pytest.mark.parametrize("route", ROUTES)
def test_a_download_reads_each_chunk_once(files, route, monkeypatch):
    read, part = [], blobs.part

    def counted(db, content_hash, start, size):
        data = part(db, content_hash, start, size)
        # From an object store, it gives the chunks to fetch.
        end = data[-1].start + data[-1].size if isinstance(data, list) else start + len(data)
        read.append((start, end))
        return data

    monkeypatch.setattr(blobs, "part", counted)
    assert len(files.get(route).content) >= len(DATA)
    starts, ends = zip(*read, strict=True)
    assert (*starts, len(DATA)) == (0, *ends)
    assert max(end - start for start, end in read) <= 2 * MIB


@pytest.mark.parametrize("route", ROUTES)
def test_parts_for_clients_that_stop_reading_wait_only_in_the_buffers(
    near, files, route, monkeypatch
):
    monkeypatch.setattr(buffers.MEMORY, "most", 0)
    count, request = 8, f"GET {files.route}{route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    with ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for _ in range(count):
            client = stack.enter_context(socket.socket())
            client.settimeout(PATIENCE)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
            client.connect(("127.0.0.1", near.http.base_url.port))
            client.sendall(request)
            assert client.recv(KIB).startswith(b"HTTP/1.1 200")

        def is_on_disk():
            in_memory, _ = tracemalloc.get_traced_memory()
            return in_memory < count * MIB * 3 / 4 and 1 <= buffers.DISK.used / count / MIB < 2.1

        wait_for(is_on_disk, "each client's part to be on disk alone")
        monkeypatch.setattr(buffers.DISK, "most", 0)
        assert refusal(files.get(route)) == (503, "store.unavailable")
    wait_for(lambda: buffers.DISK.used == 0, "their room to be given back")


def test_a_client_whose_body_never_ends_gets_its_refusal(near, monkeypatch):
    monkeypatch.setattr(responses, "_LINGER_SECONDS", 0.05)
    endless = near.post("/v1/uploads", content=iter(lambda: bytes(MIB), None))
    assert refusal(endless) == (413, "artifact.too_large")


def test_a_restore_may_name_and_change_10_000_files(api, thread):
    paths = [f"src/a folder with a long name/and another/module_{n:05}.py" for n in range(10_001)]
    tens = [paths[start : start + 1000] for start in range(0, len(paths), 1000)]
    full = api.run(*(write_all(file(p, "") for p in some) for some in tens), threadId=thread)
    undo = {"type": "artifact.restore", "beforeRunId": full["runId"]}
    assert api.error_code(undo, threadId=thread) == "step.too_large"
    named = api.post("/v1/runs", {"script": [undo | {"paths": paths}], "threadId": thread})
    assert refusal(named) == (413, "step.too_large")

    api.run(undo | {"paths": paths[1:]}, threadId=thread)
    assert api.workspace(thread).contents() == {paths[0]: ""}
    back = api.output({"type": "artifact.restore", "runId": full["runId"]}, threadId=thread)
    assert [each["path"] for each in back["files"]] == paths[1:]
    assert body(api.workspace(thread).get("/files", limit=1))["total"] == len(paths)
