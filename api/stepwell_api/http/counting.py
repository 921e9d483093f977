"""Counting the values of a JSON text as it arrives, without building them."""


class ValueCounter:
    """Every value but the outermost follows a comma, or is the first in its array or object."""

    def __init__(self) -> None:
        self._count = 1
        self._in_string = False
        self._escape = b""
        self._last = b""

    @property
    def count(self) -> int:
        """Never more than the whole text will have, and exact once that has been fed."""
        return self._count - (self._last in (b"[", b"{"))

    def feed(self, chunk: bytes) -> None:
        text = self._escape + chunk
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if text.endswith(b"\\") else b""
        parts = text.split(b'"')
        outside = b'"'.join(parts[self._in_string :: 2]).translate(None, b" \t\r\n")
        self._in_string ^= len(parts) % 2 == 0
        if self._in_string:
            outside += b'"'
        joined = self._last + outside
        self._count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        self._count -= joined.count(b"[]") + joined.count(b"{}")
        self._last = joined[-1:]
