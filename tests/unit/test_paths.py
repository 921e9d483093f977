from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_store.files.paths import ancestors, normalize
from stepwell_store.protocol.errors import StepwellError


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("Notes/A.md", "Notes/A.md"),
        ("notes\\a.md", "notes/a.md"),
        ("./notes//./a.md", "notes/a.md"),
        ("cafe\u0301.txt", "caf\u00e9.txt"),
        ("app/[...slug].tsx", "app/[...slug].tsx"),
        ("..hidden/a..b", "..hidden/a..b"),
        ("logs/12:30.txt", "logs/12:30.txt"),
        ("x" * 1024, "x" * 1024),
        ("e\u0301" * 1024, "\u00e9" * 1024),
    ],
    ids=lambda path: ascii(path[:20]),
)
def test_a_path_has_one_spelling(typed, stored):
    assert normalize(typed) == stored


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("../a", "'..'"),
        ("a\\..\\b", "'..'"),
        ("/a", "absolute"),
        ("\\a", "absolute"),
        ("C:\\a", "absolute"),
        ("./c:/a", "absolute"),
        ("a/", "ends in a slash"),
        ("", "names no file"),
        ("./.", "names no file"),
        ("a\0b", "U+0000"),
        ("a\n", "U+000A"),
        ("a\x85", "control character"),
        ("a\ud83e", "lone surrogate"),
        ("x" * 1025, "1,024"),
        ("x" * 100_000, "1,024"),
        (None, "NoneType"),
        (PurePosixPath("a"), "PurePosixPath"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_path_is_refused_with_its_cause(path, cause):
    with pytest.raises(StepwellError) as refusal:
        normalize(path)
    assert refusal.value.code == "artifact.invalid_path"
    assert cause in refusal.value.message
    assert len(refusal.value.message.encode()) < 500


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text("aC:./\\ e\u0301\u212a", max_size=8))
def test_an_accepted_path_is_final_and_stays_inside(typed):
    try:
        path = normalize(typed)
    except StepwellError:
        return
    assert normalize(path) == path
    assert not {"", ".", ".."} & set(path.split("/"))


def test_ancestors_are_outermost_first():
    assert ancestors("a/b/c") == ["a", "a/b"]
    assert ancestors("a") == []
