import pytest

from stepwell_store.files.media_types import checked, inferred, is_textual
from stepwell_store.protocol.errors import StepwellError


@pytest.mark.parametrize(
    ("mime_type", "textual"),
    [
        ("TEXT/CSV", True),
        ("Application/JSON ; charset=utf-8", True),
        ("image/svg+xml", True),
        ("application/problem+json", True),
        ("application/x-yaml", True),
        ("application/toml", True),
        ("image/png; note=a+json", False),
        ("application/octet-stream", False),
    ],
)
def test_textual_types(mime_type, textual):
    assert is_textual(mime_type) is textual


@pytest.mark.parametrize("mime_type", ["Text/CSV", 'text/plain;a="b; \\"c" ; charset=UTF-8'])
def test_a_type_is_kept_as_given_but_for_outer_spaces(mime_type):
    assert checked(f" {mime_type} ") == mime_type


@pytest.mark.parametrize(
    "mime_type",
    ["", "csv", "text/", "a/b/c", "*/*", "a/b\n", "a/b\r\nX: 1", 'a/b; c="\n"', "a/é", "a/b; c", 5],
)
def test_a_malformed_type_is_refused(mime_type):
    with pytest.raises(StepwellError, match=r"artifact\.invalid_mime_type"):
        checked(mime_type)


def test_a_type_is_bounded():
    assert len(checked("a/" + "b" * 253)) == 255
    with pytest.raises(StepwellError, match="255"):
        checked("a/" + "b" * 254)


@pytest.mark.parametrize(
    ("path", "for_text", "for_bytes"),
    [
        ("a/REPORT.MD", "text/markdown", "text/markdown"),
        ("app.ts", "text/typescript", "text/typescript"),
        ("chart.png", "text/plain", "image/png"),
        ("job.recipe", "text/plain", "application/octet-stream"),
        ("csv", "text/plain", "application/octet-stream"),
        ("a.csv/b", "text/plain", "application/octet-stream"),
    ],
)
def test_the_extension_gives_the_type(path, for_text, for_bytes):
    assert (inferred(path, True), inferred(path, False)) == (for_text, for_bytes)
