"""Changing the files in a folder, and nothing outside it.

Each folder on the way is opened relative to the last, and never through a link, so nothing lands
outside even if the folder changes meanwhile. A file is replaced whole, or not at all.
"""

import hashlib
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from stepwell.client.downloads import permissions
from stepwell_store.files import paths

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class Refusal(Exception):
    """Why one file is left as it is."""


class Found(NamedTuple):
    """What is at a path. Only a regular file that can be read has a hash."""

    status: os.stat_result
    content_hash: str | None

    @property
    def is_executable(self) -> bool:
        return stat.S_ISREG(self.status.st_mode) and bool(self.status.st_mode & stat.S_IXUSR)


class Folder:
    """A change takes what `find` gave, and is refused if the path has changed since."""

    def __init__(self, place: Path) -> None:
        place.mkdir(parents=True, exist_ok=True)
        self._root = os.open(place, _FOLDER)

    def close(self) -> None:
        os.close(self._root)

    def find(self, path: str) -> Found | None:
        with suppress(FileNotFoundError), self._parent(path) as (folder, name):
            status, content_hash = os.lstat(name, dir_fd=folder), None
            if stat.S_ISREG(status.st_mode):
                with suppress(PermissionError), _open(folder, name, "rb") as file:
                    content_hash = hashlib.file_digest(file, "sha256").hexdigest()
            return Found(status, content_hash)
        return None

    def write(
        self, path: str, old: Found | None, executable: bool, fill: Callable[[IO[bytes]], object]
    ) -> None:
        draft = f".{uuid.uuid4().hex}.part"
        with self._parent(path, create=True) as (folder, name):
            try:
                with _open(folder, draft, "xb") as file:
                    is_file = old and stat.S_ISREG(old.status.st_mode)
                    like = old.status if old and is_file else os.fstat(file.fileno())
                    os.fchmod(file.fileno(), permissions(like.st_mode, executable))
                    fill(file)
                _check_unchanged(folder, name, old)
                if old and stat.S_ISDIR(old.status.st_mode):
                    _remove_empty(folder, name)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def set_executable(self, path: str, old: Found, executable: bool) -> None:
        with self._parent(path) as (folder, name), _open(folder, name, "rb") as file:
            _check_unchanged(folder, name, old)
            os.fchmod(file.fileno(), permissions(old.status.st_mode, executable))

    def delete(self, path: str, old: Found) -> None:
        """Folders that this leaves empty go too."""
        with self._parent(path) as (folder, name):
            _check_unchanged(folder, name, old)
            os.unlink(name, dir_fd=folder)
        with suppress(OSError):
            for above in reversed(paths.ancestors(path)):
                with self._parent(above) as (folder, name):
                    os.rmdir(name, dir_fd=folder)

    @contextmanager
    def _parent(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        *folders, last = path.split("/")
        current = os.dup(self._root)
        try:
            for name in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=current)
                if not stat.S_ISDIR(os.lstat(name, dir_fd=current).st_mode):
                    raise Refusal(f"{name} is a link or a file here, not a folder")
                above, current = current, os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=current)
                os.close(above)
            yield current, last
        finally:
            os.close(current)


def _open(folder: int, name: str, mode: str) -> Any:
    return open(name, mode, opener=partial(_open_in, folder))


def _open_in(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=folder)


def _check_unchanged(folder: int, name: str, old: Found | None) -> None:
    try:
        now = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return
    if old is None:
        raise Refusal("another file has taken its name, or this file system cannot tell them apart")
    then = old.status
    if (now.st_ino, now.st_size, now.st_mtime_ns) != (then.st_ino, then.st_size, then.st_mtime_ns):
        raise Refusal("the local file changed during the pull")


def _remove_empty(folder: int, name: str) -> None:
    """A folder that holds nothing but folders."""
    try:
        for _, below, _, inner in os.fwalk(name, topdown=False, dir_fd=folder):
            for each in below:
                os.rmdir(each, dir_fd=inner)
        os.rmdir(name, dir_fd=folder)
    except OSError:
        raise Refusal("a folder with files in it has its name") from None
