"""The lines of a `.gitignore` file, matched as git does."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import re2

_END = "/\0"
"""Follows every pattern and path, or pathspec would match whatever is under a folder too."""


class Rule(NamedTuple):
    """A line of the `.gitignore` in `folder`, which ends in a slash. Paths are in NFC."""

    folder: str
    search: Callable[[bytes], object]
    ignores: bool
    is_for_any_depth: bool
    is_for_folders: bool

    def matches(self, path: str, is_folder: bool) -> bool:
        if self.is_for_folders and not is_folder:
            return False
        start = path.rfind("/") + 1 if self.is_for_any_depth else len(self.folder)
        return bool(self.search(f"{path[start:]}{_END}".encode(errors="surrogateescape")))


def is_ignored(rules: Sequence[Rule], path: str, is_folder: bool) -> bool:
    """The last rule for the path itself decides. The caller has asked about its folders."""
    return next((rule.ignores for rule in reversed(rules) if rule.matches(path, is_folder)), False)


def parse(folder: str, data: bytes) -> Iterator[Rule]:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern  # Few workers need its 3 MB.

    options = re2.Options()  # With `re`, a line of many stars could take hours.
    options.log_errors = False
    options.encoding = re2.Options.Encoding.LATIN1  # To git, `?` is one byte.
    text = unicodedata.normalize("NFC", data.decode("utf-8-sig", "surrogateescape"))
    text = text.encode(errors="surrogateescape").decode("latin-1")
    for line in text.replace("\r\n", "\n").split("\n"):
        bare = line.rstrip(" ")
        bare = (line[: len(bare) + 1] if bare.endswith("\\") else bare).removeprefix("!")
        is_for_folders, bare = bare.endswith("/"), bare.removesuffix("/")
        if not bare.strip("/") or line.startswith("#"):
            continue
        # `a/**` names what is in `a`, not `a` itself, from which a later rule may keep a file.
        spelt = "/" + bare.removeprefix("/") + ("/*" if bare.endswith("/**") else "") + _END
        with suppress(ValueError, re2.error):  # Git, too, passes over a malformed line.
            if regex := GitIgnoreSpecPattern.pattern_to_regex(spelt)[0]:
                search = re2.compile(regex.encode("latin-1"), options).search
                yield Rule(folder, search, line[0] != "!", "/" not in bare, is_for_folders)
