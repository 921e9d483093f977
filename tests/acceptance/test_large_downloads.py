"""Exports, archives and patches of streamed files, also when those are damaged or deleted."""

import io
import itertools
import random
import zipfile

import httpx
import pytest

from tests.support.api import body, refusal
from tests.support.deployment import Deployment
from tests.support.steps import KIB, MIB, write_all

SEEDS = itertools.count()
DOWNLOADS = ["/exports?path=z.bin", "/archive", "/changes?format=patch"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("downloads")) as deployment:
        yield deployment.start()


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def files(api, thread):
    return api.workspace(thread)


def noise(size):
    """No two share a chunk, and none is packed."""
    return random.Random(next(SEEDS)).randbytes(size)


def put(api, files, path, data):
    api.completed(body(api.http.put(f"{files.route}/files/{path}", content=data), 202))
    return data


def last_chunks(server):
    last = f"SELECT max(manifest) FROM {server.chunks}"
    sql = f"SELECT start, place FROM {server.chunks} WHERE manifest = ({last}) ORDER BY start"
    chunks = server.query(sql)
    assert chunks
    return chunks


def damage(server, chunks):
    for _, place in chunks:
        server.spoil_chunk(place)


def ranged(api, files, span):
    return api.http.get(f"{files.route}/exports?path=z.bin", headers={"Range": f"bytes={span}"})


def until_it_breaks_off(response):
    assert response.status_code == 200
    got = bytearray()
    with pytest.raises(httpx.RemoteProtocolError):
        for piece in response.iter_bytes():
            got += piece
    return got


def test_ranges_anywhere_in_a_streamed_file(server, api, files):
    data = put(api, files, "z.bin", noise(3 * MIB))
    edge, size = last_chunks(server)[2][0], len(data)
    for start, stop in (0, 1), (edge - 1, edge), (edge - 1, edge + 1), (edge, size - 1), (5, size):
        response = ranged(api, files, f"{start}-{stop - 1}")
        assert (response.status_code, response.content) == (206, data[start:stop])
        assert response.headers["content-range"] == f"bytes {start}-{stop - 1}/{size}"
    assert ranged(api, files, "-10").content == data[-10:]
    assert refusal(ranged(api, files, f"{size}-")) == (416, "request.range_not_satisfiable")
    head = api.http.head(f"{files.route}/exports?path=z.bin")
    assert (head.headers["content-length"], head.content) == (str(size), b"")


def test_a_range_reads_only_its_own_chunk(server, api, files):
    data, chunks = put(api, files, "z.bin", noise(3 * MIB)), last_chunks(server)
    start, _ = chunks.pop(3)
    stop = chunks[3][0]
    damage(server, chunks)
    for first in start, stop - 4 * KIB:
        assert ranged(api, files, f"{first}-{first + 4095}").content == data[first:][:4096]
    for span in f"{start - 1}-{start}", f"{stop - 1}-{stop}":
        assert refusal(ranged(api, files, span)) == (503, "store.damaged")


def test_damage_at_the_start_is_an_error_status(server, api, files):
    put(api, files, "z.bin", noise(2 * MIB))
    damage(server, last_chunks(server)[:1])
    for route in DOWNLOADS:
        assert refusal(files.get(route)) == (503, "store.damaged"), route


def test_later_damage_breaks_the_response_off(server, api, files):
    put(api, files, "a.txt", b"first\n")
    data = put(api, files, "z.bin", noise(3 * MIB))
    damage(server, last_chunks(server)[-1:])
    got = []
    for route in DOWNLOADS:
        with api.http.stream("GET", files.route + route) as response:
            got.append(until_it_breaks_off(response))
    export, archive, patch = got
    assert MIB <= len(export) < len(data)
    assert data.startswith(export)
    assert not zipfile.is_zipfile(io.BytesIO(archive))
    assert patch.endswith(b"+first\n")
    server.wait_for_log("serve", 'response.broken_off error="store.damaged')


def test_a_deletion_breaks_downloads_off_even_if_their_content_lives_on(api, thread, files):
    """They are longer than the sockets' buffers."""
    upload = body(api.post("/v1/uploads", content=noise(MIB) * 24), 201)["uploadId"]
    api.run(write_all([{"path": "z.bin", "uploadId": upload}]), threadId=thread)
    with (
        api.http.stream("GET", files.route + DOWNLOADS[0]) as export,
        api.http.stream("GET", files.route + DOWNLOADS[1]) as archive,
    ):
        assert api.http.delete(f"/v1/threads/{thread}").status_code == 204
        for response in export, archive:
            assert len(until_it_breaks_off(response)) < 24 * MIB


def test_an_archive_has_modes_and_deflates_only_what_shrinks(api, files):
    text = b"".join(b"row %d\n" % n for n in range(200_000))
    expected = {"a.sh": b"", "b.csv": text, "c.jpg": noise(MIB), "d.tar": noise(2 * MIB) + text * 2}
    expected["e.txt"] = b"last"
    for path, data in expected.items():
        put(api, files, f"{path}?executable={path[0] in 'ad'}", data)
    zipped = files.get("/archive").content
    archive = zipfile.ZipFile(io.BytesIO(zipped))
    assert {name: archive.read(name) for name in archive.namelist()} == expected
    modes = [f"{entry.external_attr >> 16:o}" for entry in archive.infolist()]
    assert modes == ["100755", "100644", "100644", "100755", "100644"]
    assert archive.getinfo("b.csv").compress_size < len(text) / 2
    assert archive.getinfo("d.tar").compress_size < 2 * MIB + 1.5 * len(text)
    # Level 0 writes blocks of 64 KiB, where trying and failing gives those of 16 KiB.
    assert expected["c.jpg"][:60_000] in zipped
    assert expected["d.tar"][:60_000] in zipped
    assert files.get("/archive").content == zipped
