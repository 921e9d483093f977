"""Walking and removing a folder that a program has had to itself. No link is followed."""

import errno
import logging
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepwell_store.protocol.errors import Code, StepwellError, quoted

log = logging.getLogger("stepwell.step")


@contextmanager
def translating_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise StepwellError(
            Code.ARTIFACT_PATH_CONFLICT,
            f"This file system cannot tell {quoted(path)} from another path in the checkout, such "
            "as one that differs only in case. Move one of them, or leave it out of the glob.",
        ) from None
    except OSError as error:
        advice = "Check the permissions, and the space in the temporary folder."
        if error.errno == errno.ENAMETOOLONG:
            advice = "Move it to a path with shorter names, or leave it out of the glob."
        raise StepwellError(
            Code.ARTIFACT_CHECKOUT_FAILED,
            f"The checkout failed at {quoted(path)}: {error.strerror}. {advice}",
        ) from None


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


def remove_folder(root: Path) -> None:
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
