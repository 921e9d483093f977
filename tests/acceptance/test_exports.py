"""Downloading a file's bytes."""

import random
import re
from urllib.parse import unquote

import pytest

from tests.support.steps import write

DATA = bytes(range(256))


@pytest.fixture(scope="module")
def fetch(api):
    run = api.run(write("out/a.bin", b"older"), write("out/a.bin", DATA))
    route = api.workspace(run).route + "/exports"

    def fetch(method="GET", headers=None, **params):
        params["path"] = "out/a.bin"
        return api.http.request(method, route, params=params, headers=headers)

    return fetch


def test_an_export_is_an_attachment_that_a_browser_will_not_run(fetch):
    response = fetch()
    assert (response.status_code, response.content) == (200, DATA)
    assert response.headers["content-length"] == "256"
    assert response.headers["content-disposition"].startswith('attachment; filename="a.bin"')
    assert response.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in response.headers["content-security-policy"]


@pytest.mark.parametrize("mime_type", ["text/html", "Text/CSV; charset=latin-1", "image/png"])
def test_the_media_type_is_exactly_the_stored_one(api, mime_type):
    response = api.workspace(api.run(write("a", b"x", mime_type))).get("/exports", path="a")
    assert response.headers["content-type"] == mime_type


@pytest.mark.parametrize("name", ['図 "v2".txt', "a;b=c%41'.txt", "🦊"])
def test_any_name_gets_an_ascii_filename_and_the_true_one(api, name):
    path = f"folder/{name}"
    response = api.workspace(api.run(write(path, "x"))).get("/exports", path=path)
    assert response.status_code == 200
    header = response.headers["content-disposition"]
    assert header.isascii()
    shape = r"""attachment; filename="(?:[^"\\/]|\\.)+"; filename\*=(?i:utf-8)''([\w%.~-]+)"""
    match = re.fullmatch(shape, header)
    assert match, header
    assert unquote(match[1]) == name


def test_an_empty_file_exports(api):
    assert api.workspace(api.run(write("empty", b""))).export("empty") == b""


def test_the_etag_follows_the_content(fetch):
    etag, older = fetch().headers["etag"], fetch(version=1)
    assert older.content == b"older"
    assert older.headers["etag"] != etag == fetch(version=2).headers["etag"]

    unchanged = fetch(headers={"If-None-Match": etag})
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    assert fetch(headers={"If-None-Match": older.headers["etag"]}).content == DATA


def test_head_gives_the_headers_alone(fetch):
    head, get = fetch("HEAD"), fetch()
    assert (head.status_code, head.content) == (200, b"")
    for name in ("content-length", "content-type", "content-disposition", "etag"):
        assert head.headers[name] == get.headers[name]


@pytest.mark.parametrize(
    ("wanted", "first", "last"),
    [("0-0", 0, 0), ("10-19", 10, 19), ("250-", 250, 255), ("-4", 252, 255), ("200-999", 200, 255)],
)
def test_a_range_gives_part_of_the_file(fetch, wanted, first, last):
    response = fetch(headers={"Range": f"bytes={wanted}"})
    assert (response.status_code, response.content) == (206, DATA[first : last + 1])
    assert response.headers["content-range"] == f"bytes {first}-{last}/256"


def test_a_range_past_the_end_is_refused(fetch):
    response = fetch(headers={"Range": "bytes=256-"})
    assert (response.status_code, response.headers["content-range"]) == (416, "bytes */256")


def test_a_download_is_not_continued_from_another_version(fetch):
    headers = {"Range": "bytes=2-", "If-Range": fetch(version=1).headers["etag"]}
    assert fetch(headers=headers, version=1).content == b"der"
    response = fetch(headers=headers)
    assert (response.status_code, response.content) == (200, DATA)


@pytest.mark.parametrize(
    "header",
    ["bytes=", "bytes=x-y", "bytes=9-2", "lines=1-2", "bytes=" + "9" * 5000 + "-"],
    ids=len,
)
def test_a_senseless_range_is_ignored_or_refused(fetch, header):
    response = fetch(headers={"Range": header})
    assert response.status_code == 416 or (response.status_code, response.content) == (200, DATA)


def test_a_large_file_is_the_same_whole_and_in_ranges(api):
    rng = random.Random(1)
    data = rng.randbytes(700_001)
    url = api.workspace(api.run(write("a.bin", data))).route + "/exports?path=a.bin"
    assert api.http.get(url).content == data
    assert api.http.head(url).headers["content-length"] == "700001"
    for _ in range(5):
        first, last = sorted(rng.sample(range(len(data)), 2))
        response = api.http.get(url, headers={"Range": f"bytes={first}-{last}"})
        assert (response.status_code, response.content) == (206, data[first : last + 1])


def test_an_export_follows_runs_forks_and_deletions(api, thread):
    first, second = (api.run(write("a", text), threadId=thread) for text in ("1", "2"))
    fork = api.thread(forkFrom=first["runId"])
    owners = first, second, thread, fork
    assert [api.workspace(owner).export("a") for owner in owners] == [b"1", b"2", b"2", b"1"]
    for each in thread, fork:
        api.run({"type": "artifact.delete", "paths": ["a"]}, threadId=each)
        assert api.workspace(each).get("/exports", path="a").status_code == 404
    assert api.workspace(second).export("a") == b"2"
    assert api.http.delete(f"/v1/threads/{thread}").is_success
    assert api.workspace(second).get("/exports", path="a").status_code == 404
