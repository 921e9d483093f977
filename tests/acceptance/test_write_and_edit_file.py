"""`write_file` and `edit_file`."""

import re

import pytest

from tests.support.api import body, pick
from tests.support.steps import MIB, call, write


def edit(old, new, **arguments):
    return call("edit_file", path="a.txt", old=old, new=new, **arguments)


def test_a_file_with_an_unknown_extension_is_readable_and_diffable(api):
    run = api.run(
        call("write_file", path="job.recipe", content="mix\n"),
        call("write_file", path="./job.recipe", content="bake\n", mimeType=None),
        call("read_file", path="job.recipe"),
    )
    assert api.payloads(run, "tool.result")[1]["result"] == {"path": "job.recipe", "version": 2}
    assert pick(run["output"], "content", "mimeType") == ("bake\n", "text/plain")
    assert "-mix\n+bake\n" in body(api.workspace(run).diff("job.recipe", 1, 2))["diff"]


@pytest.mark.parametrize("content", [{"ok": True}, ["a"], None])
def test_write_file_wants_text(api, content):
    run = api.failure(call("write_file", path="a.json", content=content))
    assert run["error"]["code"] == "tool.invalid_arguments"
    assert re.search("text|string", run["error"]["message"])
    assert "{'ok': True}" not in run["error"]["message"]
    assert api.workspace(run).history() == []


def test_an_edit_makes_a_version_and_keeps_the_media_type(api):
    create = call("write_file", path="a.txt", content="p=1 q=1", mimeType="text/x-settings")
    run = api.run(create, edit("p=1", "p=2"), edit("q=1", "q=2"))
    assert run["output"] == {"path": "a.txt", "version": 3, "replacementCount": 1}
    (entry,) = api.workspace(run).whole()["files"]
    assert pick(entry, "content", "mimeType") == ("p=2 q=2", "text/x-settings")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("oak\r\nelm\r\nfir\n", "oak\nelm", "oak\nash", "oak\r\nash\r\nfir\n"),
        ("oak\r\nelm\r\n", "oak", "oak\nash", "oak\r\nash\r\nelm\r\n"),
        ("oak\r\nelm\r\n", "oak\r\nelm", "oak\r\nash", "oak\r\nash\r\n"),
        ("a\r\nb\r\n|a\nb\n", "a\nb", "c\nd", "a\r\nb\r\n|c\nd\n"),
        ("\ufeffoak \t\nelm", "oak", "ash", "\ufeffash \t\nelm"),
        ("a.*b axb", "a.*b", r"\1 $& \g<0>", r"\1 $& \g<0> axb"),
        ("keep drop", " drop", "", "keep"),
    ],
    ids=ascii,
)
def test_an_edit_is_literal_and_follows_the_files_line_endings(api, before, old, new, after):
    run = api.run(write("a.txt", before), edit(old, new))
    assert api.workspace(run).export("a.txt") == after.encode()


def test_replace_all_counts_its_replacements(api):
    run = api.run(write("a.txt", "a-a-a"), edit("a", "aa", replaceAll=True))
    assert run["output"]["replacementCount"] == 3
    assert api.workspace(run).contents() == {"a.txt": "aa-aa-aa"}


@pytest.mark.parametrize("arguments", [{}, {"replaceAll": "false"}, {"replaceAll": None}])
def test_an_ambiguous_edit_gives_the_count_and_the_lines(api, arguments):
    text = "-\n" * 10 + "hit\n" + "-\n" * 5 + "hit\n" + "-\n" * 11 + "hit\n"
    error = api.failure(write("a.txt", text), edit("hit", "miss", **arguments))["error"]
    assert error["code"] == "edit.ambiguous"
    assert {"3", "11", "17", "29"} <= set(re.findall(r"\d+", error["message"]))


@pytest.mark.parametrize(
    ("content", "step", "code"),
    [
        (b"oak", edit("OAK", "elm"), "edit.no_match"),
        (b"oak", edit("", "-", replaceAll=True), "edit.invalid"),
        (b"oak", edit("oak", "oak"), "edit.invalid"),
        (b"gr\xfcn\nn=1", edit("n=1", "n=2"), "artifact.not_text"),
        (b"oak", call("edit_file", path="b.txt", old="oak", new="elm"), "artifact.not_found"),
        (b"x" * 2000, edit("x", "y" * (MIB // 1000), replaceAll=True), "artifact.too_large"),
    ],
    ids=["no match", "empty", "no change", "not text", "no file", "grows too large"],
)
def test_a_refused_edit_leaves_the_file_alone(api, content, step, code):
    run = api.failure(write("a.txt", content), step)
    assert run["error"]["code"] == code
    assert api.workspace(run).history() == [("a.txt", 1)]
    assert api.workspace(run).export("a.txt") == content
