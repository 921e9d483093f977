"""Diffs between versions, checked by the programs that people apply them with."""

import os
import random
import subprocess

import pytest

from tests.support.api import body, pick, refusal
from tests.support.steps import MIB, write

APPLIERS = [["git", "apply", "-"], ["patch", "-p1", "--binary", "--batch"]]
NO_GIT_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def assert_applies(folder, path, before, diff, after):
    target = folder / path
    target.parent.mkdir(parents=True, exist_ok=True)
    env = os.environ | NO_GIT_SETTINGS | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    for command in APPLIERS:
        target.unlink(missing_ok=True)
        if before is not None:
            target.write_bytes(before.encode())
        done = subprocess.run(
            command, input=diff.encode(), cwd=folder, env=env, capture_output=True
        )
        assert done.returncode == 0, (command, done.stdout, done.stderr, diff[:2000])
        assert target.read_bytes() == after.encode(), command


def test_a_diff_is_unified_with_three_lines_of_context(api):
    before = "".join(f"{number}\n" for number in range(1, 10))
    run = api.run(write("d/a.txt", before), write("d/a.txt", before.replace("5", "five")))
    answer = body(api.workspace(run).diff("d/a.txt", 1, 2))
    assert pick(answer, "path", "fromVersion", "toVersion") == ("d/a.txt", 1, 2)
    assert answer["diff"].endswith(
        "--- a/d/a.txt\n+++ b/d/a.txt\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n"
    )


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.txt", "red", "blue"),
        ("a.txt", "red", "red\n"),
        ("a.txt", "a\nb\nlast", "a\nB\nlast"),
        ("a.txt", "a\r\nb\r\nc\r\n", "a\r\nB\r\nc\n"),
        ("a.txt", "a\rb\x0cc\u2028d\n", "a\rb\x0cC\u2028d\n"),
        ("a.txt", "\ufeffa\n", "a\n"),
        ("a.txt", "-- a/x\n++ b/x\n@@ -1 +1 @@\n", "\\ No newline at end of file\n"),
        ("a.txt", "gone\n", ""),
        ("my notes/a b.txt", "a\n", "b\n"),
        ('図 "v2".txt', "a\n", "b\n"),
    ],
    ids=ascii,
)
def test_a_diff_turns_one_version_into_the_other_exactly(api, tmp_path, path, before, after):
    workspace = api.workspace(api.run(write(path, before), write(path, after)))
    texts = {1: before, 2: after}
    for old, new in [(1, 2), (2, 1)]:
        diff = body(workspace.diff(path, old, new))["diff"]
        assert_applies(tmp_path, path, texts[old], diff, texts[new])


@pytest.mark.parametrize("before", ["", None], ids=["an empty file", "no file"])
def test_a_diff_from_version_0_gives_the_whole_file(api, tmp_path, before):
    workspace = api.workspace(api.run(write("d/a.txt", "one\ntwo")))
    diff = body(workspace.diff("d/a.txt", 0, 1))["diff"]
    assert_applies(tmp_path, "d/a.txt", before, diff, "one\ntwo")


def test_equal_versions_have_an_empty_diff(api, thread):
    api.run(write("a", "same"), write("a", "same"), write("a", ""), threadId=thread)
    for old, new in [(1, 2), (2, 2), (0, 3)]:
        assert body(api.workspace(thread).diff("a", old, new))["diff"] == ""


def test_two_unrelated_versions_of_1_mib_still_diff(api, tmp_path):
    seeded = random.Random(2)
    before, after = ("\n".join(seeded.choices("abcdef", k=MIB // 2)) + "\n" for _ in range(2))
    workspace = api.workspace(api.run(write("a.txt", before), write("a.txt", after)))
    assert_applies(tmp_path, "a.txt", before, body(workspace.diff("a.txt", 1, 2))["diff"], after)


@pytest.mark.parametrize(
    ("content", "mime_type"),
    [(b"\x89PNG", "image/png"), (b"gr\xfcn", "text/plain"), ("words", "application/pdf")],
)
def test_only_text_of_a_textual_type_is_diffed(api, content, mime_type):
    workspace = api.workspace(api.run(write("a", "text"), write("a", content, mime_type)))
    for old, new in [(1, 2), (2, 1), (0, 2)]:
        response = workspace.diff("a", old, new)
        assert refusal(response) == (415, "artifact.diff_unsupported_media_type")
