import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_store.files.diffs import unified_diff

NAMES = ["a.txt", "my notes/a b.txt", '図 "v2".txt', "é/ü.md", "it's", " edge ", "-x"]
COMMANDS = [["git", "apply", "--whitespace=nowarn"], ["patch", "-p1", "--batch", "--fuzz=0"]]
GIT_ALONE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def assert_applies(changes):
    """`changes` maps a path to its old and new text. Their diffs are joined into one patch."""
    patch = "".join(unified_diff(path, *sides) for path, sides in changes.items()).encode()
    expected = {path: new.encode() for path, (_, new) in changes.items() if new is not None}
    for command in COMMANDS if patch else []:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for path, (old, _) in changes.items():
                if old is not None:
                    (folder / path).parent.mkdir(exist_ok=True)
                    (folder / path).write_bytes(old.encode())
            env = os.environ | GIT_ALONE | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
            done = subprocess.run(command, input=patch, cwd=folder, env=env, capture_output=True)
            assert done.returncode == 0, (command, done.stdout, done.stderr)
            files = filter(Path.is_file, folder.rglob("*"))
            assert {str(f.relative_to(folder)): f.read_bytes() for f in files} == expected, command


def test_the_form_of_a_diff():
    assert unified_diff("a.txt", "red", "blue") == (
        "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n"
        "-red\n\\ No newline at end of file\n+blue\n\\ No newline at end of file\n"
    )


@pytest.mark.parametrize("text", [None, "", "same\n"])
def test_equal_sides_have_an_empty_diff(text):
    assert unified_diff("a", text, text) == ""


@pytest.mark.parametrize(
    "sides",
    [
        ("red", "blue"),
        ("a\r\nb\r\n", "a\r\nc\r\n"),
        ("a\r\n", "a\n"),
        ("a\n", "a"),
        ("a\rb\x0cc\u2028d\n", "a\rb\x0cc\u2028e\n"),
        ("a\0b\n", "a\0c\n"),
        (None, "new\n"),
        ("old\n", None),
        ("", "new\n"),
        ("old\n", ""),
        (None, ""),
        ("", None),
    ],
    ids=ascii,
)
def test_diffs_apply_under_awkward_names(sides):
    assert_applies(dict.fromkeys(NAMES, sides))


LINES = ["a\n", "b\n", "c\r\n", "\n", "\r\n", "-- a/x\n", "\\ x\n", "@@\n", "é", "\r", " "]
texts = st.lists(st.sampled_from(LINES), max_size=30).map("".join)
unrelated = st.tuples(st.none() | texts, st.none() | texts)
related = st.lists(texts, min_size=5, max_size=5).map(
    lambda t: (t[0] + t[1] + t[2] + t[3], t[0] + t[2] + t[4] + t[3])
)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.dictionaries(st.sampled_from(NAMES), unrelated | related, min_size=3))
def test_any_diff_applies(changes):
    assert_applies(changes)


def large(kind, rng):
    if kind == "distinct":
        return [f"row {n}\n" for n in range(90_000)]
    return [f"{rng.randrange(50 if kind == 'repeating' else 2)}\n" for _ in range(90_000)]


@pytest.mark.parametrize("kind", ["distinct", "repeating", "two values"])
def test_scattered_edits_to_a_large_file_stay_small(kind):
    old = large(kind, random.Random(1))
    new = list(old)
    for n in range(100):
        at = 89_500 - n * 890
        new[at : at + n % 3] = [f"edit {n}\n"] * (1 + n % 2)
    diff = unified_diff("a", "".join(old), "".join(new))
    assert 100 <= diff.count("\n@@ ") <= 130
    assert len(diff) < 20_000
    assert_applies({"a": ("".join(old), "".join(new))})


def test_one_moved_line_does_not_misalign_a_repetitive_file():
    body = "".join(large("repeating", random.Random(2)))
    assert unified_diff("a", "title\n" + body, body + "title\n").count("\n@@ ") == 2


@pytest.mark.parametrize("kind", ["distinct", "repeating"])
def test_a_large_shuffled_file_still_gets_a_true_diff(kind):
    rng = random.Random(3)
    old = large(kind, rng)[:25_000]
    assert_applies({"a": ("".join(old), "".join(rng.sample(old, len(old))))})


def test_a_rewritten_file_gets_a_coarser_diff_that_is_still_true():
    old, new = "\n" * 120_000, "a\n\n" * 60_000 + "end"
    assert unified_diff("a", old, new).count("\n ") < 60_000
    assert_applies({"a": (old, new)})
