import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_store.files.content import Content, limit_of, prepare
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.limits import MIB


@pytest.mark.parametrize(
    ("path", "content", "mime_type", "expected"),
    [
        ("a.md", "\ufeffé\r\n", None, Content("\ufeffé\r\n".encode(), "text/markdown", True)),
        ("a", "x", "image/png", Content(b"x", "image/png", True)),
        ("a.txt", b"ok", None, Content(b"ok", "text/plain", True)),
        ("a.txt", b"gr\xfcn", None, Content(b"gr\xfcn", "text/plain", False)),
        ("a.png", memoryview(b"abcd")[::2], None, Content(b"ac", "image/png", False)),
    ],
)
def test_text_or_binary(path, content, mime_type, expected):
    assert prepare(path, content, mime_type, 100) == expected


def test_changing_a_buffer_afterwards_does_not_change_the_write():
    buffer = bytearray(b"one")
    content = prepare("a", buffer, None, 100)
    buffer[:] = b"another"
    assert content.data == b"one"


@pytest.mark.parametrize("content", ["x" * 9, "€€€", b"x" * 9, memoryview(b"x" * 10).cast("H")])
def test_the_limit_counts_bytes(content):
    assert len(prepare("a", content, None, 10).data) > 8
    with pytest.raises(StepwellError, match=r"artifact\.too_large"):
        prepare("a", content, None, 8)


@pytest.mark.parametrize("content", [{"ok": True}, None, 5, [1], "ok\ud83e"], ids=ascii)
def test_other_content_is_refused(content):
    with pytest.raises(StepwellError, match=r"artifact\.invalid_content"):
        prepare("a", content, None, 100)


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["a", "a.md", "a.png"]),
    st.text(max_size=20) | st.binary(max_size=20),
    st.sampled_from([None, " text/csv", "image/png"]),
)
def test_preparing_again_changes_nothing(path, content, mime_type):
    first = prepare(path, content, mime_type, 100)
    sent = first.data.decode() if first.is_text else first.data
    assert prepare(path, sent, first.mime_type, 100) == first


@pytest.mark.parametrize(
    ("size", "limit", "can_be_raised"),
    [
        (MIB + 1, MIB, True),
        (8 * MIB, MIB, True),
        (8 * MIB + 1, MIB, False),
        (9 * MIB, 8 * MIB, False),
    ],
)
@pytest.mark.parametrize("unit", ["x", b"x"])
def test_a_higher_limit_is_advised_only_where_one_would_do(unit, size, limit, can_be_raised):
    with pytest.raises(StepwellError) as raised:
        prepare("one write may be 7.txt", unit * size, None, limit)
    assert f"{size:,} bytes" in raised.value.message
    assert limit_of(raised.value) == limit
    assert ("raise artifacts.max_write_bytes" in raised.value.message) == can_be_raised
