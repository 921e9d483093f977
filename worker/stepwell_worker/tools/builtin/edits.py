"""Literal replacement in text, which leaves line endings as the file has them."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import chain, repeat
from typing import TypeAlias

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError

_Span: TypeAlias = tuple[int, int]

_LINES_SHOWN = 20
_ENDING = re.compile(r"\r?\n")


def edit(text: str, old: str, new: str, replace_all: bool) -> tuple[str, int]:
    """`text` with `old` replaced by `new`, and the number of replacements."""
    if not old:
        raise StepwellError(
            Code.EDIT_INVALID, "'old' is empty. Give the text to replace, or use write_file."
        )
    if old == new:
        raise StepwellError(
            Code.EDIT_INVALID, "'old' and 'new' are equal, so nothing would change."
        )
    spans = _spans(text, old, replace_all) or _spans_across_crlf(text, old, replace_all)
    if not spans:
        raise StepwellError(
            Code.EDIT_NO_MATCH,
            "'old' is not in the file. Read the file again and copy the text exactly, "
            "with its spaces, indentation and letter case.",
        )
    if len(spans) > 1 and not replace_all:
        raise _ambiguous(text, spans)
    if len(spans) * len(new) > limits.WRITE_BYTES_CEILING:
        raise StepwellError(
            Code.ARTIFACT_TOO_LARGE,
            f"{len(spans):,} replacements would make the file larger than one write may be. "
            "Replace less, or split the file.",
        )
    return "".join(_pieces(text, spans, new)), len(spans)


def _spans(text: str, old: str, replace_all: bool) -> list[_Span]:
    spans = []
    start = text.find(old)
    while start != -1:
        spans.append((start, start + len(old)))
        start = text.find(old, start + len(old))
    # "aa" is in "aaa" only once end to end, yet there are two places that could be meant.
    if len(spans) == 1 and not replace_all and (start := text.find(old, spans[0][0] + 1)) != -1:
        spans.append((start, start + len(old)))
    return spans


def _spans_across_crlf(text: str, old: str, replace_all: bool) -> list[_Span]:
    """Matches in which a `\\n` of `old` may stand for `\\r\\n`."""
    if "\n" not in old or "\r\n" not in text:
        return []
    found = _spans(text.replace("\r\n", "\n"), old.replace("\r\n", "\n"), replace_all)
    dropped = [crlf.start() - count for count, crlf in enumerate(re.finditer("\r\n", text))]
    spans = [(a + bisect_left(dropped, a), b + bisect_left(dropped, b)) for a, b in found]
    if "\r\n" not in old:
        return spans
    # A carriage return that was typed has to be there.
    typed = _ENDING.findall(old)
    return [span for span in spans if all(map(str.endswith, _ENDING.findall(text, *span), typed))]


def _pieces(text: str, spans: list[_Span], new: str) -> Iterator[str]:
    adapts = "\n" in new and "\r\n" in text
    replacement = cache(lambda matched, ending: _with_endings(new, matched, ending))
    done, line_end, ending = 0, -1, "\n"
    for start, end in spans:
        # A line ending is taken whole, or joining two lines would leave a carriage return behind.
        if start > done and text.startswith("\r\n", start - 1):
            start -= 1
        yield text[done:start]
        done = end
        if not adapts:
            yield new
            continue
        if line_end < start:
            line_end, ending = _line_ending(text, start)
        yield replacement(text[start:end], ending)
    yield text[done:]


def _line_ending(text: str, at: int) -> tuple[int, str]:
    """Where the line at `at` ends, and how. An unended last line goes by the one before."""
    found = text.find("\n", at)
    feed = text.rfind("\n") if found == -1 else found
    return len(text) if found == -1 else found, "\r\n" if text[feed - 1 : feed] == "\r" else "\n"


def _with_endings(new: str, matched: str, first_ending: str) -> str:
    """`new`, each bare `\\n` ending as the line that it replaces did, or else the last of them."""
    replaced = [first_ending, *_ENDING.findall(matched)[1:]]
    endings = chain(replaced, repeat(replaced[-1]))
    adapted = _ENDING.sub(lambda typed: max(typed[0], next(endings), key=len), new)
    # An edit that differs only in its line endings is meant to change them.
    return new if adapted == matched else adapted


def _ambiguous(text: str, spans: list[_Span]) -> StepwellError:
    lines = dict.fromkeys(text.count("\n", 0, start) + 1 for start, _ in spans[:_LINES_SHOWN])
    places = ", ".join(map(str, lines)) + (", …" if len(spans) > _LINES_SHOWN else "")
    count = "at least 2" if spans[1][0] < spans[0][1] else len(spans)
    return StepwellError(
        Code.EDIT_AMBIGUOUS,
        f"'old' occurs {count} times, on line{'s' if len(lines) > 1 else ''} {places}. Add the "
        "text around the one that you mean, or set replaceAll to true to replace them all.",
    )
