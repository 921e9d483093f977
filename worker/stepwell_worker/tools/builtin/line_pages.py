"""Text in pages of whole lines, small enough for a model to read."""

from dataclasses import dataclass

from stepwell_store.protocol import limits

PAGE_BYTES = 32 * limits.KIB


@dataclass(frozen=True, slots=True)
class Page:
    """`next_offset` is `None` at the end, and `next_column` unless a line was cut."""

    content: str
    total_lines: int
    next_offset: int | None = None
    next_column: int | None = None


def page_of(text: str, offset: int, limit: int, column: int) -> Page:
    """Up to `limit` lines from line `offset` and character `column`, both counted from 1.

    Following `next_offset` and `next_column` gives all of `text`, less a byte order mark.
    """
    text = text.removeprefix("\ufeff")
    total = text.count("\n") + (text[-1:] not in ("", "\n"))
    if offset > total:
        return Page("", total)
    rest = text.split("\n", offset - 1)[-1]
    first_line_length = rest.find("\n") + 1 or len(rest)
    if column > first_line_length:
        return Page("", total, offset + 1 if offset < total else None)
    start = column - 1
    # Cutting the bytes may split the last character, which decoding then drops.
    content = rest[start : start + PAGE_BYTES].encode()[:PAGE_BYTES].decode(errors="ignore")
    lines = content.count("\n")
    if start + len(content) == len(rest) and total - offset < limit:
        return Page(content, total)
    if lines == 0:
        return Page(content, total, offset, column + len(content))
    lines = min(lines, limit)
    return Page(content.removesuffix(content.split("\n", lines)[-1]), total, offset + lines)
