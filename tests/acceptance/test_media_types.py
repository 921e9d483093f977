"""What counts as text, and which media type a file gets."""

import pytest

from tests.support.api import pick, refusal
from tests.support.steps import call, sha256, tagged, write


def stored(api, *arguments):
    (entry,) = api.workspace(api.run(write(*arguments))).whole()["files"]
    return entry


@pytest.mark.parametrize(
    "text", ["", "\ufeffmarked", "a\r\nb\rc\n", " padded \t", "a\0b", "e\u0301 🦊\u2028"], ids=ascii
)
def test_text_is_kept_exactly(api, text):
    workspace = api.workspace(api.run(write("a.txt", text)))
    (entry,) = workspace.whole()["files"]
    data = text.encode()
    assert pick(entry, "content", "sizeBytes", "contentHash") == (text, len(data), sha256(data))
    assert workspace.export("a.txt") == data


@pytest.mark.parametrize(
    ("path", "content", "mime_type"),
    [
        ("a.md", "x", "text/markdown"),
        ("a.csv", "x", "text/csv"),
        ("A.CSV", "x", "text/csv"),
        ("a.json", "x", "application/json"),
        ("a.svg", "x", "image/svg+xml"),
        ("a.png", b"x", "image/png"),
        ("a.pdf", b"x", "application/pdf"),
        ("job.recipe", "x", "text/plain"),
        ("job.recipe", b"x", "application/octet-stream"),
        ("LICENSE", "x", "text/plain"),
    ],
)
def test_the_type_comes_from_the_extension(api, path, content, mime_type):
    assert stored(api, path, content)["mimeType"] == mime_type


@pytest.mark.parametrize("path", ["a.ts", "a.sql", "a.sh", "a.png"])
def test_the_type_inferred_for_a_string_is_textual(api, path):
    inferred = stored(api, path, "x")["mimeType"]
    assert stored(api, "copy", b"x", inferred)["content"] == "x"


@pytest.mark.parametrize(
    "mime_type",
    [
        "text/x-anything",
        "Text/CSV; charset=UTF-8",
        "application/json",
        "APPLICATION/XML",
        "application/ld+json",
        "image/svg+xml",
        "application/yaml",
        "application/toml",
    ],
)
def test_utf8_bytes_of_a_textual_type_are_text(api, mime_type):
    entry = stored(api, "a.bin", "grün".encode(), mime_type)
    assert pick(entry, "content", "mimeType") == ("grün", mime_type)


@pytest.mark.parametrize(
    ("data", "mime_type"),
    [(b"gr\xfcn", "text/plain"), (b"\xed\xa0\xbe", "text/plain"), (b"plain", "image/png")],
)
def test_other_bytes_are_binary(api, data, mime_type):
    assert stored(api, "a.txt", data, mime_type)["content"] == tagged(data)


def test_a_string_is_text_whatever_type_it_is_given(api):
    entry = stored(api, "a", "words", "application/pdf")
    assert pick(entry, "content", "mimeType") == ("words", "application/pdf")


def test_equal_bytes_may_be_text_in_one_file_and_binary_in_another(api):
    text = "twin " * 1000
    run = api.run(write("a.txt", text), write("a.bin", text.encode()))
    assert api.workspace(run).contents() == {"a.bin": tagged(text.encode()), "a.txt": text}


@pytest.mark.parametrize(
    "mime_type",
    ["text", "text/", "/csv", "a b/c", "text/plain\r\nX-Extra: 1", "text/図"],
    ids=ascii,
)
def test_a_malformed_type_is_refused(api, mime_type):
    response = api.post("/v1/runs", {"script": [write("a", "x", mime_type)]})
    assert refusal(response) == (400, "artifact.invalid_mime_type")
    put = call("put", path="a", text="x", mime_type=mime_type)
    assert api.error_code(put) == "artifact.invalid_mime_type"
