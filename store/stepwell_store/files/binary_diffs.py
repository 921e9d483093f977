"""Patches in Git's binary form, which hold both sides whole."""

import hashlib
import zlib
from base64 import b85encode
from collections.abc import Iterator
from string import ascii_lowercase, ascii_uppercase

from stepwell_store.files import deflating, diffs

_LINE_BYTES = 52
_LINE_DIGITS = 65
_LENGTHS = f" {ascii_uppercase}{ascii_lowercase}".encode()
"""A line starts with the letter for its number of bytes."""
_BLOCK_BYTES = 512 * _LINE_BYTES
"""`b85encode` needs many times its input's size in memory."""


def binary_diff(
    path: str, old: bytes | None, new: bytes | None, executable: diffs.Executable
) -> Iterator[bytes]:
    """The patch from `old` to `new`, in parts; `None` is a file that does not exist."""
    head = diffs.header(path, old is not None, new is not None, executable)
    yield f"{head}index {_object_id(old)}..{_object_id(new)}\nGIT binary patch\n".encode()
    yield from _literal(new or b"")
    yield from _literal(old or b"")  # For `git apply --reverse`.


def _object_id(data: bytes | None) -> str:
    if data is None:
        return "0" * 40
    hashed = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    hashed.update(data)
    return hashed.hexdigest()


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    deflated = zlib.compress(data, deflating.level_for(data))
    for start in range(0, len(deflated), _BLOCK_BYTES):
        yield b"".join(_lines(deflated[start : start + _BLOCK_BYTES]))
    yield b"\n"


def _lines(block: bytes) -> Iterator[bytes]:
    digits = b85encode(block, pad=True)
    for number, left in enumerate(range(len(block), 0, -_LINE_BYTES)):
        line = digits[number * _LINE_DIGITS : (number + 1) * _LINE_DIGITS]
        yield b"%c%b\n" % (_LENGTHS[min(left, _LINE_BYTES)], line)
