"""`read_file`."""

import pytest

from tests.support.api import pick
from tests.support.steps import KIB, call, sha256, write


def read(api, content, **arguments):
    return api.output(write("a.txt", content), call("read_file", path="a.txt", **arguments))


def all_pages(api, thread, text):
    api.run(write("a.txt", text), threadId=thread)
    pages, place = [], {}
    while True:
        page = api.output(call("read_file", path="a.txt", **place), threadId=thread)
        pages.append(page["content"])
        assert 0 < len(page["content"].encode()) <= 32 * KIB
        if "nextOffset" not in page:
            return pages
        place = {"offset": page["nextOffset"], "column": page.get("nextColumn")}


def test_a_short_file_is_one_page(api):
    assert read(api, "x\ny") == {
        "path": "a.txt",
        "content": "x\ny",
        "mimeType": "text/plain",
        "version": 1,
        "offset": 1,
        "totalLines": 2,
    }


def test_offset_and_limit_count_lines_and_may_be_strings(api):
    page = read(api, "a\nb\nc\nd\n", offset="2", limit="2")
    assert pick(page, "content", "offset", "nextOffset", "totalLines") == ("b\nc\n", 2, 4, 4)
    assert "nextColumn" not in page


@pytest.mark.parametrize("arguments", [{}, {"offset": None, "limit": None, "column": None}])
def test_a_page_is_200_lines_by_default(api, arguments):
    page = read(api, "x\n" * 201, **arguments)
    assert pick(page, "content", "nextOffset") == ("x\n" * 200, 201)


def test_only_a_line_feed_ends_a_line(api):
    line = "a\rb\x0bc\x0cd\x85e\u2028f\r\n"
    assert pick(read(api, line + "last", limit=1), "content", "totalLines") == (line, 2)


def test_a_column_counts_characters(api):
    assert read(api, "skip\n🦊€abc\nnext\n", offset=2, column=3)["content"] == "abc\nnext\n"


@pytest.mark.parametrize(("text", "offset", "lines"), [("x\ny\n", 7, 2), ("", 1, 0)])
def test_past_the_end_the_content_is_empty(api, text, offset, lines):
    page = read(api, text, offset=offset)
    assert pick(page, "content", "totalLines") == ("", lines)
    assert "nextOffset" not in page


def test_a_page_ends_at_the_last_whole_line_within_32_kib(api, thread):
    line = "é" * 500 + "\n"
    assert all_pages(api, thread, line * 40) == [line * 32, line * 8]


@pytest.mark.parametrize(
    "text",
    ["€" * 20000 + "END", "head\r\n" + "🦊" * 20000 + "\r\ntail", "x" * 32 * KIB + "\ny"],
    ids=["one huge line", "between short lines", "cut before its ending"],
)
def test_the_pages_of_a_long_line_join_to_the_file(api, thread, text):
    assert "".join(all_pages(api, thread, text)) == text


def test_only_a_leading_byte_order_mark_is_left_out(api, thread):
    text = "€" * 20000 + "\n\ufeffsecond"
    assert "".join(all_pages(api, thread, "\ufeff" + text)) == text


def test_a_binary_file_is_described_without_its_bytes(api):
    assert api.output(write("a.png", b"\x89PNG"), call("read_file", path="a.png")) == {
        "path": "a.png",
        "sizeBytes": 4,
        "mimeType": "image/png",
        "version": 1,
        "contentHash": sha256(b"\x89PNG"),
        "binary": True,
    }


def test_a_missing_file_is_named(api):
    error = api.failure(call("read_file", path="absent.txt"))["error"]
    assert error["code"] == "artifact.not_found"
    assert "absent.txt" in error["message"]


@pytest.mark.parametrize("name", ["offset", "limit", "column"])
def test_counting_starts_at_one(api, name):
    step = call("read_file", path="a.txt", **{name: 0})
    assert api.error_code(write("a.txt", "x"), step) == "tool.invalid_arguments"
