"""Unified diffs in Git's form, which `git apply` and `patch -p1` take, also joined end to end."""

import io
from collections.abc import Iterator
from typing import NamedTuple

from stepwell_store.files.line_matching import shared_blocks

_CONTEXT = 3
_NO_NEWLINE = "\n\\ No newline at end of file\n"
# Git's name for empty content. With no hunk to go by, `patch` needs it to create or remove a file.
_EMPTY_BLOB = "e69de29"


class _Change(NamedTuple):
    """A range of old lines gives way to a range of new ones."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def unified_diff(path: str, old: str | None, new: str | None) -> str:
    """The patch from `old` to `new`; `None` is a file that does not exist. Empty if equal."""
    if old == new:
        return ""
    old_name, new_name = _name("a", path), _name("b", path)
    parts = [f"diff --git {old_name} {new_name}\n"]
    if old is None:
        parts.append("new file mode 100644\n")
        old_name = "/dev/null"
    if new is None:
        parts.append("deleted file mode 100644\n")
        new_name = "/dev/null"
    if not old and not new:
        span = f"0000000..{_EMPTY_BLOB}" if old is None else f"{_EMPTY_BLOB}..0000000"
        return "".join([*parts, f"index {span}\n"])
    return "".join(parts) + _hunks(old_name, new_name, old, new)


def version_diff(path: str, old: str, new: str) -> str:
    """With no git header, so that a diff from nothing fits an empty file and an absent one."""
    return "" if old == new else _hunks(_name("a", path), _name("b", path), old, new)


def _hunks(old_name: str, new_name: str, old: str | None, new: str | None) -> str:
    parts = [f"--- {old_name}\n+++ {new_name}\n"]
    old_lines, new_lines = _lines(old), _lines(new)
    for changes in _grouped(_changes(old_lines, new_lines)):
        parts.append(_hunk(changes, old_lines, new_lines))
    return "".join(parts)


def _name(side: str, path: str) -> str:
    # A normalised path has no backslash or control character, so only quotes need an escape.
    if " " in path or '"' in path:
        escaped = path.replace('"', '\\"')
        return f'"{side}/{escaped}"'
    return f"{side}/{path}"


def _lines(text: str | None) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _changes(old: list[str], new: list[str]) -> Iterator[_Change]:
    i = j = 0
    for block_i, block_j, size in shared_blocks(old, new):
        if block_i > i or block_j > j:
            yield _Change(i, block_i, j, block_j)
        i, j = block_i + size, block_j + size


def _grouped(changes: Iterator[_Change]) -> Iterator[list[_Change]]:
    """Changes whose context would touch share a hunk."""
    group: list[_Change] = []
    for change in changes:
        if group and change.old_start - group[-1].old_end > 2 * _CONTEXT:
            yield group
            group = []
        group.append(change)
    yield group


def _hunk(changes: list[_Change], old: list[str], new: list[str]) -> str:
    first, last = changes[0], changes[-1]
    before = min(_CONTEXT, first.old_start)
    after = min(_CONTEXT, len(old) - last.old_end)
    at = first.old_start - before
    old_range = _range(at, last.old_end + after)
    new_range = _range(first.new_start - before, last.new_end + after)
    parts = [f"@@ -{old_range} +{new_range} @@\n"]
    for old_start, old_end, new_start, new_end in changes:
        parts.append(_marked(" ", old[at:old_start]))
        parts.append(_marked("-", old[old_start:old_end]))
        parts.append(_marked("+", new[new_start:new_end]))
        at = old_end
    parts.append(_marked(" ", old[at : at + after]))
    return "".join(parts)


def _range(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _marked(mark: str, lines: list[str]) -> str:
    if not lines:
        return ""
    text = mark + mark.join(lines)
    return text if text[-1] == "\n" else text + _NO_NEWLINE
