"""Workspace paths: one spelling for each file, and none that leads outside."""

import re
import unicodedata

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted

_ALREADY_NORMAL = re.compile(r"[\w-][\w. -]*(?:/[\w-][\w. -]*)*", re.ASCII)
_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_DRIVE = re.compile(r"[A-Za-z]:")
# Normalising shortens a path, but nothing typed in earnest shrinks by more than this.
_TYPED_CHARACTERS = 8 * limits.PATH_CHARACTERS
_TOO_LONG = f"is longer than {limits.PATH_CHARACTERS:,} characters. Shorten it"


def normalize(path: str) -> str:
    """The stored spelling of `path`. Normalising that again changes nothing."""
    if not isinstance(path, str):
        raise StepwellError(
            Code.ARTIFACT_INVALID_PATH,
            f"A path is a string such as 'reports/summary.md', not {type(path).__name__}.",
        )
    path = str.__str__(path)  # A subclass, such as an enum, becomes plain text.
    if len(path) <= limits.PATH_CHARACTERS and _ALREADY_NORMAL.fullmatch(path):
        return path
    if len(path) > _TYPED_CHARACTERS:
        raise _invalid(path, _TOO_LONG)
    if found := _UNSTORABLE.search(path):
        kind = "a lone surrogate" if found[0] >= "\ud800" else "a control character"
        raise _invalid(path, f"contains {kind} (U+{ord(found[0]):04X}). Remove it")
    segments = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    normal = "/".join(segment for segment in segments if segment not in ("", "."))
    if not normal:
        raise _invalid(path, "names no file. Give a relative path such as 'reports/summary.md'")
    if not segments[0] or _DRIVE.match(normal):
        raise _invalid(path, "is absolute. Leave out the leading slash or drive letter")
    if ".." in segments:
        raise _invalid(path, "has a '..' segment. Spell it out from the workspace's root")
    if not segments[-1]:
        raise _invalid(path, "ends in a slash. Name a file; folders need not be created")
    if len(normal) > limits.PATH_CHARACTERS:
        raise _invalid(path, _TOO_LONG)
    return normal


def ancestors(path: str) -> list[str]:
    """The folders above a normalised path, outermost first."""
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def _invalid(path: str, problem: str) -> StepwellError:
    return StepwellError(Code.ARTIFACT_INVALID_PATH, f"The path {quoted(path)} {problem}.")
