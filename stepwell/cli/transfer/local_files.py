"""A folder's files: which of them `push` and `pull` may touch, and what they hold."""

import codecs
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from stepwell.cli.transfer.ignores import Rules, rules_in
from stepwell.cli.transfer.report import Transfer
from stepwell_store.files import media_types, paths
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted

UNKNOWN_TYPE = "application/octet-stream"
# A hook or a database that came out of a workspace could run code, or replace real history.
_PRIVATE_NAMES = (".git", ".stepwell")


@dataclass(frozen=True, order=True)
class LocalFile:
    size: int
    path: str
    """As a workspace spells it."""
    place: Path


class Scan:
    """One walk of a folder. It follows no link, and `report` lists what it left out."""

    def __init__(self, root: Path, database: Path) -> None:
        self._root, self._database = root, database
        self._rules: dict[str, tuple[Path, Rules]] = {}
        self.report = Transfer()
        self.files: dict[str, LocalFile] = {}
        for name, place in self._walk():
            try:
                file = LocalFile(place.lstat().st_size, _path_of(name), place)
            except (StepwellError, OSError) as error:
                self.report.fail(name, cause_of(error))
            else:
                if self.files.setdefault(file.path, file) is not file:
                    self.report.fail(name, "another file's name is the same in Unicode NFC")

    def gone(self, stored: Iterable[str]) -> tuple[set[str], dict[str, str]]:
        """Of a workspace's paths that the walk did not find: those that it would have found, and
        the others with the reason why not, unless `report` has that already."""
        unseen = {_nfc(each.path).replace("\\", "/") for each in self.report.left_out}
        by_folder: defaultdict[str, list[str]] = defaultdict(list)
        gone: set[str] = set()
        kept: dict[str, str] = {}
        for path in stored if "." not in unseen else ():
            above = paths.ancestors(path)
            folders = ["", *(f"{each}/" for each in above)]
            if path in self.files or not unseen.isdisjoint([path, *above, *folders]):
                continue
            if is_private(path):
                kept[path] = "never pushed"
            else:
                nearest = next(each for each in reversed(folders) if each in self._rules)
                by_folder[nearest].append(path.removeprefix(nearest))
        for folder, names in by_folder.items():
            place, rules = self._rules[folder]
            try:
                ignored, reason = rules.would_exclude(place, names), rules.reason
            except StepwellError as error:
                ignored, reason = set(names), error.message
            kept |= {folder + name: reason for name in ignored}
            gone |= {folder + name for name in names if name not in ignored}
        return gone, kept

    def _walk(self) -> Iterator[tuple[str, Path]]:
        waiting: list[tuple[str, Rules | None]] = [("", None)]
        while waiting:
            folder, inherited = waiting.pop()
            try:
                rules = rules_in(self._root / folder, inherited)
                entries = sorted(os.scandir(self._root / folder), key=lambda entry: entry.name)
            except (StepwellError, OSError) as error:
                self.report.fail(folder or ".", cause_of(error))
                continue
            self._rules[_nfc(folder)] = self._root / folder, rules
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                name = folder + entry.name + ("/" if is_folder else "")
                if reason := self._rule_against(entry, is_folder, rules):
                    self.report.skip(name, reason)
                elif is_folder:
                    waiting.append((name, rules))
                else:
                    yield name, Path(entry.path)

    def _rule_against(self, entry: os.DirEntry[str], is_folder: bool, rules: Rules) -> str:
        if is_private(entry.name):
            return "never pushed"
        if is_database(entry.path, self._database):
            return "the project's database"
        if rules.excludes(Path(entry.path), is_folder):
            return rules.reason
        if entry.is_symlink():
            return "a link"
        return "" if is_folder or entry.is_file() else "not a regular file"


def is_private(path: str) -> bool:
    return any(name in _PRIVATE_NAMES for name in path.lower().split("/"))


def is_database(place: str, database: Path) -> bool:
    """It is never even read: closing it would drop the locks that this process has on it."""
    return place == str(database) or place.startswith((f"{database}-", f"{database}."))


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, limits.MIB), b"")


def media_type(path: str, blocks: Iterable[bytes]) -> str:
    """By the extension. Without a known one, as for a Makefile, a file is text if it reads so."""
    if (by_name := media_types.inferred(path, False)) != UNKNOWN_TYPE:
        return by_name
    try:
        is_text = not any("\0" in text for text in codecs.iterdecode(blocks, "utf-8"))
    except UnicodeDecodeError:
        is_text = False
    return "text/plain" if is_text else UNKNOWN_TYPE


def cause_of(error: StepwellError | OSError) -> str:
    return f"cannot be read: {error.strerror}" if isinstance(error, OSError) else error.message


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _path_of(name: str) -> str:
    if "\\" in name:
        message = f"The name {quoted(name)} has a backslash, which a workspace reads as a slash."
        raise StepwellError(Code.ARTIFACT_INVALID_PATH, message)
    return paths.normalize(name)
