"""A text that comes in parts gives the matches that it gives whole."""

import re
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_store.files.search import Mark, Scanner, compile_pattern, matching_lines

MIB = 2**20
PATTERNS = {p: compile_pattern(p) for p in ("a", "^a", "a$", "^$", "é.", r"\Aa", r"a\z", r"\r")}
TEXTS = st.lists(st.sampled_from(["a", "b", "é", "\n", "\r", "\r\n", "\ufeff"]), max_size=12)


def scan(pattern, parts, start=Mark()):  # noqa: B008
    scanner = Scanner(pattern, start)
    found = [match for part in parts for match in scanner.feed(part, False)]
    return [*found, *scanner.feed(b"", True)]


@settings(max_examples=300, deadline=None)
@given(TEXTS.map("".join), st.lists(st.integers(0, 24), max_size=8))
def test_parts_may_be_cut_anywhere_and_a_scan_resumes_at_any_mark(text, cuts):
    data = text.encode()
    parts = [data[a:b] for a, b in pairwise([0, *sorted(cuts), len(data) + 24])]
    lines = re.findall("(.*?)\r?\n|(.+)", text.removeprefix("\ufeff"))
    for source, pattern in PATTERNS.items():
        whole = list(matching_lines(pattern, text))
        if source not in (r"\Aa", r"a\z"):
            numbered = enumerate(map("".join, lines), 1)
            assert whole == [(n, line) for n, line in numbered if re.search(source, line)]
        assert scan(pattern, parts) == whole
        scanner = Scanner(pattern)
        list(scanner.feed(parts[0], False))
        line, byte = scanner.mark
        assert scan(pattern, [data[byte:]], scanner.mark) == [m for m in whole if m[0] >= line]


@pytest.mark.parametrize("place", [0, 3 * MIB - 2003, 3 * MIB - 3, 4 * MIB, 7 * MIB])
@pytest.mark.parametrize("source", ["needle", "^x", "x$", "^n", "e$", "^end", "x"])
def test_an_enormous_line_matches_as_it_would_whole(source, place):
    data = b"a\n" + b"x" * place + b"needle" + b"x" * (7 * MIB - place) + b"\r\nend x"
    parts = (data[at : at + MIB] for at in range(0, len(data), MIB))
    pattern = compile_pattern(source)
    assert scan(pattern, parts) == list(matching_lines(pattern, data.decode()))


@pytest.mark.parametrize("source", ["x", "y"])
def test_an_enormous_line_is_not_held(source):
    tracemalloc.start()
    found = scan(compile_pattern(source), [b"x" * MIB] * 64 + [b"y"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [line for line, _ in found] == [1]
    assert peak < 12 * MIB
