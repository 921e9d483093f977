import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_worker.tools.builtin.line_pages import PAGE_BYTES, Page, page_of


@pytest.mark.parametrize(
    ("text", "offset", "limit", "column", "expected"),
    [
        ("x\ny\n", 7, 200, 1, Page("", 2)),
        ("", 1, 200, 1, Page("", 0)),
        ("x\ny\n", 1, 2, 1, Page("x\ny\n", 2)),
        ("x\ny", 1, 1, 1, Page("x\n", 2, 2)),
        ("x\r\ny\r\nz", 2, 1, 1, Page("y\r\n", 3, 3)),
        ("a\rb\u2028c\x0c", 1, 1, 1, Page("a\rb\u2028c\x0c", 1)),
        ("\ufeffabc\nd", 1, 200, 2, Page("bc\nd", 2)),
        ("ab\nc", 1, 200, 9, Page("", 2, 2)),
        ("ab", 10**30, 10**30, 10**30, Page("", 1)),
    ],
)
def test_pages(text, offset, limit, column, expected):
    assert page_of(text, offset, limit, column) == expected


def test_a_huge_line_is_cut_between_characters():
    text = "€" * 20000 + "END"
    assert page_of(text, 1, 200, 1) == Page("€" * 10922, 1, 1, 10923)
    assert page_of(text, 1, 200, 10923) == Page("€" * 9078 + "END", 1)


def test_a_line_that_fits_a_page_is_never_cut():
    line = "x" * (PAGE_BYTES - 1) + "\n"
    assert page_of("a\n" + line, 1, 200, 1) == Page("a\n", 2, 2)
    assert page_of("a\n" + line, 2, 200, 1) == Page(line, 2)


PIECES = ["\n", "\r\n", "a", "\ufeff", "€" * 7000, "🦆" * 8192, "x" * (PAGE_BYTES - 1)]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(range(len(PIECES))), max_size=12), st.integers(1, 5))
def test_pages_join_to_the_file(picks, limit):
    text = "".join(PIECES[pick] for pick in picks)
    pages = [page_of(text, 1, limit, 1)]
    while (last := pages[-1]).next_offset:
        assert last.content
        assert last.content.endswith("\n") == (last.next_column is None)
        pages.append(page_of(text, last.next_offset, limit, last.next_column or 1))
    assert "".join(page.content for page in pages) == text.removeprefix("\ufeff")
    assert max(len(page.content.encode()) for page in pages) <= PAGE_BYTES
    assert max(len(page.content.removesuffix("\n").split("\n")) for page in pages) <= limit
