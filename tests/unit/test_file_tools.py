import hashlib

import pytest

from stepwell.testing import context
from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.tools.registry import Registry

TOOLS = Registry([], "read-write")


def call(ctx, name, **arguments):
    return TOOLS.get(name).bind(ctx, arguments)()


def test_list_files_pages_in_path_order():
    ctx = context(files={"b.md": "bb", ".cfg/a.md": "a", "c.txt": ""})
    first = {"path": ".cfg/a.md", "sizeBytes": 1, "mimeType": "text/markdown", "version": 1}
    page = call(ctx, "list_files", glob="**/*.md", limit=1)
    assert page == {"files": [first], "total": 2, "offset": 0, "nextOffset": 1}
    page = call(ctx, "list_files", glob="**/*.md", offset=1, limit=None)
    assert [file["path"] for file in page["files"]] == ["b.md"]
    assert "nextOffset" not in page
    assert call(ctx, "list_files", offset=9) == {"files": [], "total": 3, "offset": 9}


def test_read_file_takes_numbers_as_strings():
    ctx = context(files={"a.txt": "x\ny\nz\n"})
    assert call(ctx, "read_file", path="./a.txt", offset="2", limit="1", column=None) == {
        "path": "a.txt",
        "content": "y\n",
        "mimeType": "text/plain",
        "version": 1,
        "offset": 2,
        "totalLines": 3,
        "nextOffset": 3,
    }


def test_read_file_goes_on_inside_a_huge_line():
    ctx = context(files={"a": "€" * 20000 + "END"})
    one = call(ctx, "read_file", path="a")
    two = call(ctx, "read_file", path="a", offset=one["nextOffset"], column=one["nextColumn"])
    assert one["content"] + two["content"] == "€" * 20000 + "END"
    assert not {"nextOffset", "nextColumn"} & two.keys()


def test_read_file_describes_a_binary_file():
    assert call(context(files={"a.png": b"\x89PNG"}), "read_file", path="a.png") == {
        "path": "a.png",
        "sizeBytes": 4,
        "mimeType": "image/png",
        "version": 1,
        "contentHash": hashlib.sha256(b"\x89PNG").hexdigest(),
        "binary": True,
    }


@pytest.mark.parametrize(
    ("path", "data", "note"),
    [
        ("a.csv", "grün".encode("utf-16"), "not UTF-8, from byte 1."),
        ("a.json", '"grün"'.encode("latin-1"), "not UTF-8, from byte 4."),
        ("LIESMICH", "grün".encode("latin-1"), "not UTF-8, from byte 3."),
        ("LIESMICH", "grün".encode(), "a media type that is not text"),
    ],
)
def test_read_file_says_why_text_counts_as_binary(path, data, note):
    result = call(context(files={path: data}), "read_file", path=path)
    assert result["binary"] is True
    assert note in result["note"]


def test_an_unknown_extension_is_text():
    ctx = context()
    written = call(ctx, "write_file", path="job.recipe", content="stir", mimeType=None)
    assert written == {"path": "job.recipe", "version": 1}
    assert call(ctx, "read_file", path="job.recipe")["content"] == "stir"


def test_edits_build_on_each_other_and_keep_the_type():
    ctx = context()
    call(ctx, "write_file", path="a.md", content="p=1 q=1", mimeType="text/x-own")
    call(ctx, "edit_file", path="a.md", old="p=1", new="p=2")
    result = call(ctx, "edit_file", path="a.md", old="=", new=":", replaceAll=True)
    assert result == {"path": "a.md", "version": 3, "replacementCount": 2}
    file = ctx.artifacts.read("a.md")
    assert (file.text, file.mime_type) == ("p:2 q:1", "text/x-own")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("edit_file", {"path": "a", "old": "", "new": "-", "replaceAll": True}, "edit.invalid"),
        ("edit_file", {"path": "a", "old": "x", "new": "", "replaceAll": "false"}, "ambiguous"),
        ("edit_file", {"path": "old.txt", "old": "n=1", "new": "n=2"}, "artifact.not_text"),
        ("edit_file", {"path": "b", "old": "x", "new": "y"}, "artifact.not_found"),
        ("read_file", {"path": "b"}, "artifact.not_found"),
        ("read_file", {"path": "a", "offset": 0}, "tool.invalid_arguments"),
        ("read_file", {"path": "a\0b"}, "artifact.invalid_path"),
        ("list_files", {"limit": 1001}, "tool.invalid_arguments"),
        ("list_files", {"glob": "{a,b"}, "artifact.invalid_glob"),
        ("write_file", {"path": "a", "content": {"ok": True}}, "must be text .* but is an object"),
        ("write_file", {"path": "a/versions/1", "content": ""}, "artifact.path_conflict"),
    ],
)
def test_a_refusal_changes_nothing(name, arguments, message):
    ctx = context(files={"a": "x x", "old.txt": b"gr\xfcn\nn=1"})
    before = ctx.artifacts.list()
    with pytest.raises(StepwellError, match=message):
        call(ctx, name, **arguments)
    assert ctx.artifacts.list() == before
