"""A temporary folder that another program has had its way with. Links are never followed."""

import logging
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

log = logging.getLogger("stepwell.step")


def regular_files(root: Path, enters: Callable[[str], bool]) -> Iterator[str]:
    """Relative paths, in the folders that `enters` accepts. Those are unlocked on the way."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        if (root / folder).lstat().st_mode & stat.S_IRWXU != stat.S_IRWXU:
            (root / folder).chmod(stat.S_IRWXU)
        with os.scandir(root / folder) as entries:
            for entry in entries:
                name = folder + entry.name
                if entry.is_file(follow_symlinks=False):
                    yield name
                elif entry.is_dir(follow_symlinks=False) and enters(f"{name}/"):
                    waiting.append(f"{name}/")


def open_in_place(path: str, flags: int) -> int:
    """An `opener` for a file that a straggling process may have swapped for a link or a FIFO."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def remove(root: Path) -> None:
    """Never raises, and may run twice at once."""
    with suppress(RecursionError):
        shutil.rmtree(root, ignore_errors=True)
        if root.exists() and not root.is_symlink():
            with suppress(OSError):
                for _ in regular_files(root, lambda _: True):
                    pass
            shutil.rmtree(root, ignore_errors=True)
    if os.path.lexists(root):
        log.warning("checkout.not_removed", extra={"fields": {"folder": str(root)}})
