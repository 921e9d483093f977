"""Globs over whole paths: `*`, `?`, `**` and `{a,b}`. They run on RE2, in linear time."""

import os.path
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import re2

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted

_MAX_ALTERNATIVES = 1024
_MAX_EXPANDED_CHARACTERS = 32 * 1024
_MAX_NESTING = 16
_MAX_FILTERS = 8

_BRACE_TOKENS = re.compile(r"[{},]|[^{},]+")
_WILDCARDS = re.compile(r"((?<![^/])(?:\*{2,}/)+|\*+|\?)")
_LEADING_DOTS = re.compile(r"\A(?:\./+)+")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Glob:
    """A compiled glob. Every path that it matches starts with `prefix`."""

    prefix: str
    matches_all: bool
    _fullmatch: Callable[[bytes], object] | None = field(default=None, repr=False)
    filters: tuple[tuple[str, str], ...] = ()
    """Pairs of SQL GLOB patterns. If there are any, a path that it matches is like the first of
    some pair, and unlike the second."""
    is_exact: bool = True
    """Whether `prefix` and `filters` let through nothing else."""

    @classmethod
    def under(cls, prefix: str) -> "Glob":
        return cls(prefix, matches_all=not prefix)

    def matches(self, path: str) -> bool:
        if self._fullmatch is None:
            return path.startswith(self.prefix)
        return path.startswith(self.prefix) and self._fullmatch(path.encode()) is not None


_EVERYTHING = Glob(prefix="", matches_all=True)


def compile_glob(glob: str | None) -> Glob:
    """Compile `glob`. `None` and the empty string match every path."""
    if glob is None or glob == "":
        return _EVERYTHING
    if not isinstance(glob, str):
        raise StepwellError(
            Code.ARTIFACT_INVALID_GLOB,
            f"A glob is a string such as '**/*.md', not {type(glob).__name__}.",
        )
    if len(glob) > 2 * limits.PATH_CHARACTERS:
        raise _invalid(glob, f"is longer than {2 * limits.PATH_CHARACTERS:,} characters")
    return _compiled(glob)


@lru_cache(maxsize=128)
def _compiled(glob: str) -> Glob:
    if _SURROGATE.search(glob):
        raise _invalid(glob, "contains a lone surrogate")
    # Spelled as paths are, so that the text that wrote a file also finds it.
    spelled = _LEADING_DOTS.sub("", unicodedata.normalize("NFC", glob).replace("\\", "/"))
    alternatives = _expand(glob, iter(_BRACE_TOKENS.findall(spelled)), depth=0)[0]
    # Literal text is at the even places and wildcards are at the odd ones.
    patterns = [_WILDCARDS.split(alternative) for alternative in dict.fromkeys(alternatives)]
    prefix = os.path.commonprefix([parts[0] for parts in patterns])  # noqa: RUF071
    if len(patterns) == 1 and "".join(patterns[0][1:]) in ("**", "**/*"):
        return Glob.under(prefix)
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        regex = re2.compile(b"|".join(map(_translate, patterns)), options)
    except re2.error:
        raise _invalid(glob, "is too complex") from None
    if len(patterns) > _MAX_FILTERS or "\0" in spelled:  # SQL's patterns end at a NUL.
        return Glob(prefix, False, regex.fullmatch, is_exact=False)
    filters, exact = zip(*map(_filter, patterns), strict=True)
    return Glob(prefix, False, regex.fullmatch, filters, all(exact))


def _filter(parts: list[str]) -> tuple[tuple[str, str], bool]:
    """A pair of SQL patterns, and whether it is exact. SQL's wildcards also match slashes."""
    like = "".join(
        ("?" if part == "?" else "*") if index % 2 else part.replace("[", "[[]")
        for index, part in enumerate(parts)
    )
    wildcards = parts[1::2]
    if not any(wildcard.startswith("**") for wildcard in wildcards):
        return (like, "*/" * (like.count("/") + 1) + "*"), True
    # `**/*` stands for any text, as `**` does.
    is_any = wildcards == ["**"] or (wildcards == ["**/", "*"] and not parts[2])
    return (like, ""), is_any


def _expand(glob: str, tokens: Iterator[str], depth: int) -> tuple[list[str], str]:
    """The alternatives up to the end of this choice, and the token that ended it."""
    expanded = [""]
    for token in tokens:
        if depth and token in ",}":
            return expanded, token
        if token == "}":
            raise _invalid(glob, "has a '}' with no '{' before it")
        choices = _choices(glob, tokens, depth + 1) if token == "{" else [token]
        count = len(expanded) * len(choices)
        size = sum(map(len, expanded)) * len(choices) + sum(map(len, choices)) * len(expanded)
        _check_size(glob, count, size)
        expanded = [head + tail for head in expanded for tail in choices]
    if depth:
        raise _invalid(glob, "has a '{' that is never closed")
    return expanded, ""


def _choices(glob: str, tokens: Iterator[str], depth: int) -> list[str]:
    """What one pair of braces stands for. Without a comma they are literal."""
    if depth > _MAX_NESTING:
        raise _invalid(glob, f"nests braces more than {_MAX_NESTING} deep")
    choices, end = _expand(glob, tokens, depth)
    if end == "}":
        return [f"{{{choice}}}" for choice in choices]
    while end == ",":
        more, end = _expand(glob, tokens, depth)
        choices += more
        _check_size(glob, len(choices), sum(map(len, choices)))
    return choices


def _check_size(glob: str, count: int, characters: int) -> None:
    if count > _MAX_ALTERNATIVES or characters > _MAX_EXPANDED_CHARACTERS:
        raise _invalid(glob, "has too many {…} alternatives")


def _translate(parts: list[str]) -> bytes:
    return b"".join(
        _wildcard(part) if index % 2 else re2.escape(part.encode())
        for index, part in enumerate(parts)
    )


def _wildcard(wildcard: str) -> bytes:
    if wildcard == "?":
        return b"[^/]"
    if wildcard == "*":
        return b"[^/]*"
    return b"(?:.*/)?" if wildcard.endswith("/") else b".*"


def _invalid(glob: str, problem: str) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_INVALID_GLOB,
        f"The glob {quoted(glob)} {problem}. Use a simpler one, such as 'src/**/*.{{py,md}}'.",
    )
