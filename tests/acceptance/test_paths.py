"""How paths are cleaned, and which are refused."""

import pytest

from tests.support.api import body, refusal
from tests.support.steps import call, file, write, write_all


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("docs\\notes\\a.md", "docs/notes/a.md"),
        ("./docs//./a.md", "docs/a.md"),
        ("cafe\u0301.txt", "caf\u00e9.txt"),
        ("ReadMe.MD", "ReadMe.MD"),
        ("app/[...slug].tsx", "app/[...slug].tsx"),
        ("a..b/..c", "a..b/..c"),
        ("100% #1 + 'a'?.txt", "100% #1 + 'a'?.txt"),
        pytest.param("図" * 1024, "図" * 1024, id="1024 characters"),
    ],
)
def test_a_path_is_cleaned_alike_for_writing_and_reading(api, typed, stored):
    run = api.run(write(typed, "1"), call("put", path=typed, text="2"), call("get", path=typed))
    assert run["output"]["path"] == stored
    assert api.workspace(run).history() == [(stored, 1), (stored, 2)]
    assert api.workspace(run).export(typed) == b"2"


def test_paths_that_differ_in_case_are_different_files(api):
    run = api.run(write("a.txt", "small"), write("A.txt", "capital"))
    assert api.workspace(run).contents() == {"A.txt": "capital", "a.txt": "small"}


@pytest.mark.parametrize(
    "path",
    [
        "..",
        "../a",
        "a/../b",
        "a\\..\\b",
        "/a",
        "\\a",
        "C:\\a",
        "c:/a",
        "a/",
        "a\\",
        "a\0b",
        "a\nb",
        "a\x7fb",
        "",
        ".",
        "./.",
        pytest.param("a" * 1025, id="1025 characters"),
    ],
    ids=ascii,
)
def test_a_bad_path_is_refused_wherever_it_is_written(api, thread, path):
    request = {"threadId": thread, "script": [write("fine.txt", "x"), write(path, "x")]}
    assert refusal(api.post("/v1/runs", request)) == (400, "artifact.invalid_path")
    assert body(api.get("/v1/runs", threadId=thread))["runs"] == []

    assert api.error_code(call("put", path=path, text="x")) == "artifact.invalid_path"
    assert api.error_code(call("write_file", path=path, content="x")) == "artifact.invalid_path"


@pytest.mark.parametrize(("first", "second"), [("a", "a/versions/1"), ("a/versions/1", "a")])
def test_a_file_cannot_also_be_a_folder(api, thread, first, second):
    api.run(write(first, "x"), threadId=thread)

    step = write_all([file("innocent.txt", "x"), file(second, "x")])
    assert api.error_code(step, threadId=thread) == "artifact.path_conflict"
    put = call("put", path=second, text="x")
    assert api.error_code(put, threadId=thread) == "artifact.path_conflict"
    assert api.workspace(thread).history() == [(first, 1)]

    in_one_step = call("put_then_look", writes=[[first, "x"], [second, "x"]])
    assert api.error_code(in_one_step) == "artifact.path_conflict"


def test_a_shared_prefix_is_no_conflict(api):
    paths = ["a.txt", "a0/b", "a-b/c", "a_/x", "ab", "a%", "a"]
    run = api.run(*(write(path, "x") for path in paths))
    assert list(api.workspace(run).contents()) == sorted(paths)
