"""Unified diffs in Git's form, which `git apply` and `patch -p1` take, also joined end to end."""

import io
from difflib import Match, SequenceMatcher

from stepwell_store.files.line_matching import shared_blocks

Executable = tuple[bool, bool]
"""Whether a file was, and whether it is."""

_CONTEXT = 3
_NO_NEWLINE = "\n\\ No newline at end of file\n"
# Git's name for empty content. With no hunk to go by, `patch` needs it to create or remove a file.
_EMPTY_BLOB = "e69de29"


class _Matcher(SequenceMatcher[str]):
    """difflib groups the changes into hunks, but its own matching of lines has no bound on time."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._blocks = [*map(Match._make, shared_blocks(old, new)), Match(len(old), len(new), 0)]

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def unified_diff(
    path: str, old: str | None, new: str | None, executable: Executable = (False, False)
) -> str:
    """The patch from `old` to `new`; `None` is a file that does not exist. Empty if equal."""
    if old == new:
        return "" if old is None else mode_diff(path, executable)
    head = header(path, old is not None, new is not None, executable)
    if not old and not new:
        span = f"0000000..{_EMPTY_BLOB}" if old is None else f"{_EMPTY_BLOB}..0000000"
        return f"{head}index {span}\n"
    old_name = "/dev/null" if old is None else _name("a", path)
    new_name = "/dev/null" if new is None else _name("b", path)
    return head + _hunks(old_name, new_name, old, new)


def mode_diff(path: str, executable: Executable) -> str:
    """For a file whose content is as it was. Empty if its mode is too."""
    return "" if executable[0] == executable[1] else header(path, True, True, executable)


def header(path: str, existed: bool, exists: bool, executable: Executable) -> str:
    names = f"diff --git {_name('a', path)} {_name('b', path)}\n"
    old, new = ("100755" if each else "100644" for each in executable)
    if not existed:
        return f"{names}new file mode {new}\n"
    if not exists:
        return f"{names}deleted file mode {old}\n"
    return names if old == new else f"{names}old mode {old}\nnew mode {new}\n"


def version_diff(path: str, old: str, new: str) -> str:
    """With no git header, so that a diff from nothing fits an empty file and an absent one."""
    return "" if old == new else _hunks(_name("a", path), _name("b", path), old, new)


def _hunks(old_name: str, new_name: str, old: str | None, new: str | None) -> str:
    parts = [f"--- {old_name}\n+++ {new_name}\n"]
    old_lines, new_lines = _lines(old), _lines(new)
    for hunk in _Matcher(old_lines, new_lines).get_grouped_opcodes(_CONTEXT):
        (_, old_first, _, new_first, _), (_, _, old_last, _, new_last) = hunk[0], hunk[-1]
        parts.append(f"@@ -{_range(old_first, old_last)} +{_range(new_first, new_last)} @@\n")
        for kind, old_start, old_end, new_start, new_end in hunk:
            parts.append(_marked(" " if kind == "equal" else "-", old_lines[old_start:old_end]))
            if kind != "equal":
                parts.append(_marked("+", new_lines[new_start:new_end]))
    return "".join(parts)


def _name(side: str, path: str) -> str:
    # A normalised path has no backslash or control character, so only quotes need an escape.
    if " " in path or '"' in path:
        escaped = path.replace('"', '\\"')
        return f'"{side}/{escaped}"'
    return f"{side}/{path}"


def _lines(text: str | None) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _range(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _marked(mark: str, lines: list[str]) -> str:
    if not lines:
        return ""
    text = mark + mark.join(lines)
    return text if text[-1] == "\n" else text + _NO_NEWLINE
