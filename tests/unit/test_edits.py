import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.tools.builtin.edits import edit


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ("oak\r\nelm\r\nfir\n", "oak\nelm", "oak\nash", "oak\r\nash\r\nfir\n"),
        ("oak\r\nelm\n", "oak", "a\nb", "a\r\nb\r\nelm\n"),
        ("oak\r\nelm\n", "elm", "a\nb", "oak\r\na\nb\n"),
        ("oak\r\nelm", "elm", "a\nb", "oak\r\na\r\nb"),
        ("oak\r\nelm\r\n", "\nelm", "\nash\nyew", "oak\r\nash\r\nyew\r\n"),
        ("oak\r\nelm\r\n", "\nelm", "", "oak\r\n"),
        ("oak\r\nelm\r\n", "\nelm", " ash", "oak ash\r\n"),
        ("a\r\nb\nc\r\n", "a\nb\nc\n", "x\ny\nz\n", "x\r\ny\nz\r\n"),
        ("a\r\nb\r\nc", "a\r\nb\nc", "x\ny", "x\r\ny"),
        ("a\nb a\r\nb", "a\nb", "x", "x a\r\nb"),
        ("a\r\nb", "\r\n", "\n", "a\nb"),
        ("\nx\r\ny\r", "\nx", "\nz\nw", "\nz\nw\r\ny\r"),
        ("\ufeffa.*b", ".*", "\\1$&", "\ufeffa\\1$&b"),
    ],
    ids=ascii,
)
def test_one_replacement(text, old, new, expected):
    assert edit(text, old, new, False) == (expected, 1)


def test_replace_all_follows_each_line():
    assert edit("x\r\nx\n", "x", "a\nb", True) == ("a\r\nb\r\na\nb\n", 2)
    assert edit("aaa", "aa", "b", True) == ("ba", 1)


@pytest.mark.parametrize(
    ("text", "old", "new", "replace_all", "message"),
    [
        ("abc", "", "-", True, "edit.invalid: 'old' is empty"),
        ("abc", "a", "a", False, "edit.invalid: 'old' and 'new' are equal"),
        ("abc", "A", "b", True, "edit.no_match"),
        ("a\nb\r\n", "a\r\nb", "x", False, "edit.no_match"),
        ("x\n\nx x", "x", "y", False, "edit.ambiguous: 'old' occurs 3 times, on lines 1, 3."),
        ("a\r\na\r\n", "a\n", "y", False, "edit.ambiguous: 'old' occurs 2 times, on lines 1, 2."),
        ("aaa", "aa", "b", False, "edit.ambiguous: 'old' occurs at least 2 times, on line 1."),
    ],
)
def test_refusals(text, old, new, replace_all, message):
    with pytest.raises(StepwellError) as refusal:
        edit(text, old, new, replace_all)
    assert str(refusal.value).startswith(message)


def test_an_explosive_replacement_is_refused_before_it_is_made():
    with pytest.raises(StepwellError, match=r"artifact\.too_large"):
        edit("a" * 100_000, "a", "b" * 1_000_000, True)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(*[st.text("ab\n", min_size=size, max_size=4) for size in (0, 1, 0, 0)])
def test_a_crlf_file_is_edited_as_its_lf_twin_is(head, old, tail, new):
    text = f"{head}{old}{tail}\n"
    assume(old != new)
    expected = (text.replace(old, new), text.count(old))
    assert edit(text, old, new, True) == expected
    edited, count = edit(text.replace("\n", "\r\n"), old, new, True)
    assert (edited, count) == (expected[0].replace("\n", "\r\n"), expected[1])
