"""Finding lines by regular expression. It runs on RE2, in linear time."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import re2

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted

PATTERN_CHARACTERS = 1024
LINE_CHARACTERS = 400

_BEFORE_MATCH = 100
_AROUND_BYTES = 5 * LINE_CHARACTERS
"""More than a clipped line can show on either side of its match."""
_LINE_BYTES = 2 * limits.MIB
_OVERLAP_BYTES = 64 * limits.KIB
# The time that a byte can take grows with the size of the compiled program.
_INSTRUCTIONS = 10_000
_ESCAPES = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.", re.DOTALL)

Pattern: TypeAlias = Callable[[bytes, int, int], Any]
"""Finds the first match between two offsets. No match holds a line ending."""


def compile_pattern(pattern: str | None) -> Pattern:
    if not isinstance(pattern, str) or not pattern:
        message = "Give `pattern`, a regular expression such as 'def \\w+'."
        raise StepwellError(Code.ARTIFACT_INVALID_PATTERN, message)
    if len(pattern) > PATTERN_CHARACTERS:
        raise _invalid(pattern, f"it is longer than {PATTERN_CHARACTERS:,} characters")
    if "\\C" in _ESCAPES.findall(pattern):  # Any byte: it alone could run past a line's end.
        raise _invalid(pattern, "\\C is not supported")
    options = re2.Options()
    options.log_errors = False
    options.never_capture = options.never_nl = True
    options.max_mem = 2 * limits.MIB
    try:
        re2.compile(pattern.encode(), options)  # Alone first, so that an error is about it alone.
        regex = re2.compile(b"(?m)" + pattern.encode(), options)
    except UnicodeEncodeError:
        raise _invalid(pattern, "it contains a lone surrogate") from None
    except re2.error as error:
        raise _invalid(pattern, error.args[0].decode(errors="replace").partition(":")[0]) from None
    if regex.programsize > _INSTRUCTIONS:
        raise _invalid(pattern, "it is too complex")
    return regex.search  # type: ignore[no-any-return]


class Mark(NamedTuple):
    """The start of a line."""

    line: int = 1
    byte: int = 0


class Scanner:
    """Finds a text's matching lines from `start` on, as its parts come. They may be cut anywhere.

    A line that outgrows `_LINE_BYTES` is searched a stretch at a time, so a match in it that is
    longer than `_OVERLAP_BYTES` may be missed.
    """

    def __init__(self, pattern: Pattern, start: Mark = Mark()) -> None:  # noqa: B008
        self._pattern = pattern
        self.mark = start
        """The last line that has begun. A later scan can start there."""
        self._fed = start.byte
        self._undecided = b""
        # Some of what was searched stays before `_at`, for anchors and for clipping.
        self._kept = b"\n" if start.byte else b""
        self._at = len(self._kept)
        self._has_matched = False

    def feed(self, part: bytes, is_last: bool) -> Iterator[tuple[int, str]]:
        """Each matching line's number, from 1, and its text, clipped around its first match.

        Take all of them before feeding another part.
        """
        number = self.mark.line
        if not is_last and (ended := part.rfind(b"\n") + 1):
            self.mark = Mark(number + part.count(b"\n"), self._fed + ended)
        data, at = self._kept + self._plain(part, is_last), self._at
        if self._has_matched:
            if not (at := data.find(b"\n") + 1):
                return
            number, self._has_matched = number + 1, False
        whole = len(data) if is_last else data.rfind(b"\n") + 1
        while at < whole and (match := self._pattern(data, at, whole)):
            found = match.start()
            if (start := data.rfind(b"\n", 0, found) + 1) == whole:  # No line, or not all of one.
                break
            end = data.find(b"\n", found)
            end = whole if end < 0 else end
            number += data.count(b"\n", at, start)
            yield number, _clipped(data, start, found, end)
            number, at = number + 1, end + 1
        if is_last:
            return
        at = max(at, whole)
        if len(data) - at > _LINE_BYTES:
            if match := self._pattern(data, at, len(data) - _AROUND_BYTES):
                self._kept, self._has_matched = b"", True
                yield self.mark.line, _clipped(data, whole, match.start(), len(data))
                return
            at = len(data) - _AROUND_BYTES - _OVERLAP_BYTES
        self._at = min(at, _AROUND_BYTES)
        self._kept = data[at - self._at :]

    def _plain(self, part: bytes, is_last: bool) -> bytes:
        """With no byte order mark or CRLF. What may be the start of either waits for more."""
        is_first = self._fed == len(self._undecided)
        self._fed += len(part)
        data, self._undecided = self._undecided + part, b""
        if is_first:
            if len(data) < len(BOM_UTF8) and not is_last and BOM_UTF8.startswith(data):
                data, self._undecided = b"", data
            data = data.removeprefix(BOM_UTF8)
        if data.endswith(b"\r") and not is_last:
            data, self._undecided = data[:-1], b"\r"
        return data.replace(b"\r\n", b"\n") if b"\r" in data else data


def matching_lines(pattern: Pattern, text: str) -> Iterator[tuple[int, str]]:
    return Scanner(pattern).feed(text.encode(), True)


def _clipped(data: bytes, line_start: int, found: int, line_end: int) -> str:
    first, last = max(line_start, found - _AROUND_BYTES), min(line_end, found + _AROUND_BYTES)
    text = data[first:last].decode(errors="ignore")
    if len(text) <= LINE_CHARACTERS:
        return text
    column = len(data[first:found].decode(errors="ignore"))
    start = max(min(column - _BEFORE_MATCH, len(text) - LINE_CHARACTERS), 0)
    end = start + LINE_CHARACTERS
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def _invalid(pattern: str, problem: str) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_INVALID_PATTERN,
        f"The pattern {quoted(pattern)} cannot be used: {problem}. Write it in RE2 syntax, which "
        "has no look-around or back-references, with a backslash before literal punctuation.",
    )
