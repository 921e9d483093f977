"""Which of a checkout's new files git would ignore."""

import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import re2
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from stepwell_store.files import paths
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Entry
from stepwell_worker.workspace import reading
from stepwell_worker.workspace.folders import open_in_place, translating_os_errors
from stepwell_worker.workspace.staging import Staging

_RULES_BYTES = limits.MIB
_END = "/\0"
"""Follows every pattern and path, or pathspec would match whatever is under a folder too."""


class _Rule(NamedTuple):
    """A line of the `.gitignore` in `folder`."""

    folder: str
    search: Callable[[bytes], object]
    ignores: bool
    is_for_any_depth: bool
    is_for_folders: bool

    def matches(self, path: str, is_folder: bool) -> bool:
        if self.is_for_folders and not is_folder:
            return False
        start = path.rfind("/") + 1 if self.is_for_any_depth else len(self.folder)
        return bool(self.search(f"{path[start:]}{_END}".encode()))


class Ignores:
    """The rules are those that the workspace will have once the checkout is staged.

    A new `.gitignore` counts even if it is not staged, as one in a cache's folder names itself.
    """

    def __init__(
        self, staging: Staging, checked_out: dict[str, Entry], root: Path, write_back: str | None
    ) -> None:
        self._staging = staging
        self._checked_out = checked_out
        self._root = root
        self._wanted = compile_glob(write_back)
        self._files = {entry.path: entry for entry in staging.page("**/.gitignore", 0, None)[0]}
        self._tracked = {entry.path for entry in staging.page(write_back, 0, None)[0]}
        self._tracked |= {f"{above}/" for path in self._tracked for above in paths.ancestors(path)}
        self._rules: dict[str, list[_Rule]] = {}
        self._ignored_folders: set[str] = set()

    def leaves_out(self, name: str, path: str) -> bool:
        """`name` is the path's spelling on disk. A folder ends in a slash, and is asked first."""
        is_folder, bare = path.endswith("/"), path.removesuffix("/")
        if not is_folder and path in self._tracked:
            return False
        folder = bare[: bare.rfind("/") + 1]
        is_ignored = folder in self._ignored_folders or bare[len(folder) :] == ".git"
        if not is_ignored:
            rules = self._rules_in(name[: name.rfind("/", 0, -1) + 1], folder)
            last = next((rule for rule in reversed(rules) if rule.matches(bare, is_folder)), None)
            is_ignored = bool(last and last.ignores)
        if is_ignored and is_folder:
            self._ignored_folders.add(path)
        return is_ignored and path not in self._tracked

    def _rules_in(self, name: str, folder: str) -> list[_Rule]:
        """Weakest first."""
        if folder not in self._rules:
            above = self._rules[folder[: folder.rfind("/", 0, -1) + 1]] if folder else []
            own = list(_parse(folder, self._read(f"{name}.gitignore", f"{folder}.gitignore")))
            self._rules[folder] = above + own if own else above
        return self._rules[folder]

    def _read(self, name: str, path: str) -> bytes:
        place, entry, data = self._root / name, self._files.get(path), b""
        is_written_back = self._wanted.matches(path)
        if (is_written_back or not entry) and place.is_file() and not place.is_symlink():
            with translating_os_errors(path), open(place, "rb", opener=open_in_place) as file:
                data = file.read(_RULES_BYTES + 1)
        elif entry and not (is_written_back and path in self._checked_out):
            data = reading.part(self._staging, entry, 0, _RULES_BYTES + 1)
        if len(data) > _RULES_BYTES:
            raise StepwellError(
                Code.ARTIFACT_CHECKOUT_FAILED,
                f"{quoted(path)} has over 1 MiB of rules. Shorten it, or leave out gitignore=True.",
            )
        return data


def _parse(folder: str, data: bytes) -> Iterator[_Rule]:
    options = re2.Options()  # With `re`, a line of many stars could take hours.
    options.log_errors = False
    options.encoding = re2.Options.Encoding.LATIN1  # To git, `?` is one byte.
    text = unicodedata.normalize("NFC", data.decode("utf-8-sig", "replace"))
    text = text.encode().decode("latin-1")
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
                yield _Rule(folder, search, line[0] != "!", "/" not in bare, is_for_folders)
