import asyncio
import hashlib
import io
import os
import random
import threading

import pytest

import stepwell
from stepwell import StepwellError
from tests.client.proxy import answer
from tests.client.test_retries import BUSY, LOST

MIB = 2**20
DATA = random.Random(1).randbytes(3 * MIB + 7)


class Pipe(io.RawIOBase):
    """It cannot seek, and gives or takes little at a time."""

    def __init__(self, data=b""):
        self.memory = io.BytesIO(data)

    def read(self, size):
        return self.memory.read(min(size, 300_000))

    def write(self, data):
        return self.memory.write(data[:300_000])


class Endless(io.RawIOBase):
    def read(self, size):
        return bytes(size)


@pytest.fixture
def thread(client):
    return client.threads.create().id


@pytest.fixture
def files(client, thread):
    return client.threads.workspace(thread)


def test_paths_and_files_go_in_and_come_out(files, tmp_path):
    (tmp_path / "in").write_bytes(DATA)
    seen = []
    info = files.upload("a b/ü?.bin", tmp_path / "in", progress=lambda *now: seen.append(now))
    assert (info.content_hash, info.executable) == (hashlib.sha256(DATA).hexdigest(), False)
    assert seen[0] < seen[-1] == (len(DATA), len(DATA))
    assert files.upload(info.path, Pipe(DATA[5:]), executable=True, if_version=1).executable
    assert files.read(info.path, 1).content == DATA

    assert files.download(info.path, tmp_path / "out").version == 2
    assert (tmp_path / "out").read_bytes() == DATA[5:]
    assert os.access(tmp_path / "out", os.X_OK)
    assert files.download(info.path, pipe := Pipe(), 1) == info
    assert pipe.memory.getvalue() == DATA

    assert files.upload("empty", io.BytesIO()).size_bytes == 0
    assert files.write("empty", "", executable=True).executable
    files.download("empty", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b""
    assert [entry.executable for entry in files.list()] == [True, True]
    with pytest.raises(StepwellError, match="version_conflict"):
        files.upload("empty", io.BytesIO(b"late"), if_version=1)


def test_large_text_reads_as_text_and_an_upload_can_be_named(client, thread, files):
    text = "\ufeff" + "é\r\n" * 300_000
    source = io.BytesIO(b"skipped" + text.encode())
    source.seek(7)
    upload = client.uploads.create(source)
    entries = [{"path": path, "uploadId": upload.upload_id} for path in ("a.csv", "a.zip")]
    run = client.runs.create([{"type": "artifact.write", "files": entries}], thread_id=thread)
    client.runs.wait(run.id).result()
    assert (files.read("a.csv").content, files.read("a.zip").content) == (text, text.encode())


def test_only_a_source_that_can_seek_is_sent_again(connect, proxy, client, thread, files):
    flaky = connect(proxy.url).threads.workspace(thread)
    proxy.faults += [LOST, BUSY]
    assert flaky.upload("a", io.BytesIO(DATA)).version == 1
    assert len(list(client.runs.list(thread_id=thread))) == 1
    proxy.faults += [BUSY]
    with pytest.raises(StepwellError, match=r"store\.unavailable"):
        flaky.upload("a", Pipe(b"once"))
    assert files.read("a").content == DATA


def test_a_download_goes_on_where_it_broke_off(connect, proxy, thread, files):
    files.upload("a", io.BytesIO(DATA))
    flaky = connect(proxy.url, retries=1).threads.workspace(thread)
    proxy.faults += [MIB, MIB + MIB // 2, 5000, answer(200, DATA)[:-9]]  # The last ignores Range.
    flaky.download("a", pipe := Pipe())
    assert pipe.memory.getvalue() == DATA
    assert f"Range: bytes={len(DATA) - 9}-" in proxy.heads[-1]


def test_wrong_bytes_never_look_like_the_file(connect, proxy, thread, files, tmp_path):
    files.upload("a", io.BytesIO(DATA))
    flaky, memory = connect(proxy.url).threads.workspace(thread), io.BytesIO()
    (tmp_path / "to").mkdir()
    (kept := tmp_path / "to/a").write_bytes(b"old")
    for to in kept, memory:
        proxy.faults += [MIB, answer(200, DATA[::-1])]
        with pytest.raises(StepwellError, match=r"client\.bad_response.*hash"):
            flaky.download("a", to)
    assert [each.read_bytes() for each in kept.parent.iterdir()] == [b"old"]
    assert len(memory.getvalue()) < len(DATA)


def test_a_refusal_stops_the_body_and_is_the_error(client, files, tmp_path):
    with (tmp_path / "sparse").open("wb") as sparse:
        sparse.truncate(2**40)
    for source in Endless(), tmp_path / "sparse":
        with pytest.raises(StepwellError, match=r"artifact\.too_large"):
            files.upload("a", source)
        with pytest.raises(StepwellError, match=r"thread\.not_found"):
            client.threads.workspace("absent").upload("a", source)
    assert files.list() == []


def test_a_file_that_changes_on_the_way_is_not_stored(files, tmp_path):
    for size in 5, len(DATA) + 1:
        (source := tmp_path / "in").write_bytes(DATA)
        with pytest.raises(StepwellError, match=r"client\.file_changed"):
            files.upload("a", source, progress=lambda *_: os.truncate(source, size))  # noqa: B023
    for wrong in b"bytes", io.StringIO("text"):
        with pytest.raises(StepwellError, match="binary mode"):
            files.upload("a", wrong)
    assert files.versions() == []


def test_local_files_are_never_touched_on_the_event_loop(tmp_path):
    class Watched(io.BytesIO):
        def read(self, size):
            threads.add(threading.current_thread())
            return super().read(size)

        def write(self, data):
            threads.add(threading.current_thread())
            return super().write(data)

    async def both_ways(client):
        async with client:
            files = client.threads.workspace((await client.threads.create()).id)
            await files.upload("a", Watched(DATA))
            await files.download("a", copy := Watched())
            await files.patch(to=Watched())
            return copy.getvalue()

    threads = set()
    with stepwell.local(tmp_path) as local:
        assert asyncio.run(both_ways(local.as_async())) == DATA
    assert threads
    assert threading.current_thread() not in threads
