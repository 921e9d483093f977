"""Which files git ignores: by asking git, or else by reading the `.gitignore` files."""

import os
import shutil
import subprocess
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

from stepwell_store.files import paths
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.workspace import ignore_rules

# A hook runs with these set for its own repository, which need not be the folder's.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


@dataclass(frozen=True)
class GitFiles:
    """What git tracks or would add under a folder, and the folders that lead there.

    A submodule or a nested repository is one entry, to be listed by itself.
    """

    listed: frozenset[str]
    is_ignored_whole: bool
    reason = "ignored by git"

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """None outside a repository, and where git is not installed or distrusts its owner."""
        if not _can_ask_git(folder):
            return None
        done = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if done.returncode:
            complaint = os.fsdecode(done.stderr)
            if "not a git repository" in complaint or "dubious ownership" in complaint:
                return None
            message = f"git cannot list its files: {' '.join(complaint.split())}"
            raise StepwellError(Code.PUSH_GIT_FAILED, message)
        names = [Path(name) for name in os.fsdecode(done.stdout).split("\0") if name]
        listed = {_key(folder / each) for name in names for each in (name, *name.parents)}
        return cls(frozenset(listed), not listed and _is_ignored(folder))

    def within(self, folder: Path) -> Self:
        return self

    def excludes(self, path: Path, is_folder: bool) -> bool:
        if _key(path) in self.listed:
            return False
        try:  # Git also leaves out a folder that is empty or unreadable, but by no rule.
            return not is_folder or any(path.iterdir())
        except OSError:
            return False

    def would_exclude(self, folder: Path, names: list[str]) -> set[str]:
        """Of files under `folder` that do not exist."""
        asked = b"".join(b"./%b\0" % os.fsencode(name) for name in names)
        done = _git(folder, "check-ignore", "-z", "--stdin", stdin=asked)
        if done.returncode > 1:  # As in a submodule that is not checked out.
            complaint = " ".join(os.fsdecode(done.stderr).split())
            raise StepwellError(Code.PUSH_GIT_FAILED, f"git cannot tell: {complaint}")
        return {name.removeprefix("./") for name in os.fsdecode(done.stdout).split("\0") if name}


def trusts_modes(folder: Path) -> bool:
    """Git turns `core.fileMode` off where the file system makes up the executable bits."""
    if not _can_ask_git(folder):
        return True
    return _git(folder, "config", "--type=bool", "core.fileMode").stdout.strip() != b"false"


def _can_ask_git(folder: Path) -> bool:
    in_repository = any((each / ".git").exists() for each in (folder, *folder.parents))
    return in_repository and shutil.which("git") is not None


def _is_ignored(folder: Path) -> bool:
    if (folder / ".git").exists():
        return False
    return _git(folder.parent, "check-ignore", "--quiet", f"./{folder.name}").returncode == 0


def _key(path: Path) -> str:
    """On macOS, git gives in NFC a name that the disk holds in NFD."""
    return unicodedata.normalize("NFC", str(path))


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    return subprocess.run(
        # A repository's settings could name any program as its monitor.
        ["git", "-c", "core.fsmonitor=", *arguments],
        cwd=folder,
        env=env | {"LC_ALL": "C"},
        input=stdin,
        capture_output=True,
        check=False,
    )


@dataclass(frozen=True)
class Ignores:
    """The rules of `.gitignore` files, weakest first."""

    rules: tuple[ignore_rules.Rule, ...] = ()
    reason = "named by .gitignore"

    @classmethod
    def above(cls, folder: Path) -> Self:
        """The rules that `folder` inherits from its repository; none if they name it as a whole."""
        ignores, line = cls(), [folder, *folder.parents]
        top = next((n for n, each in enumerate(line) if (each / ".git").exists()), 0)
        for level in range(top, 0, -1):
            ignores = ignores.within(line[level])
            if ignores.excludes(line[level - 1], is_folder=True):
                return cls()
        return ignores

    def within(self, folder: Path) -> Self:
        return self._with(folder, folder / ".git/info/exclude")._with(folder, folder / ".gitignore")

    def _with(self, folder: Path, file: Path) -> Self:
        if file.is_symlink() or not file.is_file():
            return self
        rules = ignore_rules.parse(_key(folder).rstrip("/") + "/", file.read_bytes())
        return type(self)((*self.rules, *rules))

    def excludes(self, path: Path, is_folder: bool) -> bool:
        return ignore_rules.is_ignored(self.rules, _key(path), is_folder)

    def would_exclude(self, folder: Path, names: list[str]) -> set[str]:
        """Of files under `folder` that do not exist."""
        return {
            name
            for name in names
            if self.excludes(folder / name, is_folder=False)
            or any(self.excludes(folder / above, is_folder=True) for above in paths.ancestors(name))
        }


Rules: TypeAlias = GitFiles | Ignores


def rules_in(folder: Path, inherited: Rules | None) -> Rules:
    """Git decides in a repository, except in a folder that it ignores and that was asked for."""
    if inherited is None or (folder / ".git").exists():
        if files := GitFiles.of(folder):
            return Ignores().within(folder) if files.is_ignored_whole else files
        if not isinstance(inherited, Ignores):
            inherited = Ignores.above(folder)
    return inherited.within(folder)
