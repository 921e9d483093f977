"""Asking git which of a folder's files belong to its repository."""

import os
import shutil
import subprocess
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stepwell_store.protocol.errors import Code, StepwellError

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
        in_repository = any((each / ".git").exists() for each in (folder, *folder.parents))
        if not (in_repository and shutil.which("git")):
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

    def name(self, path: Path, is_folder: bool) -> bool:
        if _key(path) in self.listed:
            return False
        try:  # Git also leaves out a folder that is empty or unreadable, but by no rule.
            return not is_folder or any(path.iterdir())
        except OSError:
            return False


def _is_ignored(folder: Path) -> bool:
    if (folder / ".git").exists():
        return False
    return _git(folder.parent, "check-ignore", "--quiet", f"./{folder.name}").returncode == 0


def _key(path: Path) -> str:
    """On macOS, git gives in NFC a name that the disk holds in NFD."""
    return unicodedata.normalize("NFC", str(path))


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    return subprocess.run(
        # A repository's settings could name any program as its monitor.
        ["git", "-c", "core.fsmonitor=", *arguments],
        cwd=folder,
        env=env | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
