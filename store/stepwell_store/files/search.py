"""Finding lines by regular expression. It runs on RE2, in linear time."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import re2

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted

PATTERN_CHARACTERS = 1024
LINE_CHARACTERS = 400

_BEFORE_MATCH = 100
# The time that a byte can take grows with the size of the compiled program.
_INSTRUCTIONS = 10_000
_ESCAPES = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.", re.DOTALL)

Pattern: TypeAlias = Callable[[bytes, int], Any]
"""Finds the next match from an offset. No match holds a line ending."""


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


def matching_lines(pattern: Pattern, text: str) -> Iterator[tuple[int, str]]:
    """Each matching line's number, from 1, and its text, clipped around its first match."""
    data = text.removeprefix("\ufeff").encode().replace(b"\r\n", b"\n")
    number, at = 1, 0
    while at < len(data) and (match := pattern(data, at)):
        found = match.start()
        start = data.rfind(b"\n", 0, found) + 1
        if start == len(data):  # What follows the last line ending is no line.
            return
        end = data.find(b"\n", found)
        end = len(data) if end < 0 else end
        number += data.count(b"\n", at, start)
        yield number, _clipped(data[start:end], found - start)
        number, at = number + 1, end + 1


def _clipped(line: bytes, found: int) -> str:
    text = line.decode()
    if len(text) <= LINE_CHARACTERS:
        return text
    column = len(line[:found].decode(errors="ignore"))
    start = max(min(column - _BEFORE_MATCH, len(text) - LINE_CHARACTERS), 0)
    end = start + LINE_CHARACTERS
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def _invalid(pattern: str, problem: str) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_INVALID_PATTERN,
        f"The pattern {quoted(pattern)} cannot be used: {problem}. Write it in RE2 syntax, which "
        "has no look-around or back-references, with a backslash before literal punctuation.",
    )
