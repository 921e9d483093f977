"""Laying a workspace's files in a folder.

Each folder on the way is opened relative to the last, and never through a link, so nothing lands
outside even if the folder changes meanwhile. A file is replaced whole, or not at all.
"""

import os
import stat
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from stepwell.cli.transfer.report import PRIVATE_NAMES, Progress, Transfer
from stepwell.client.drivers import Blocking
from stepwell.client.workspaces import Workspace
from stepwell_store.files import paths
from stepwell_store.protocol.errors import Code, StepwellError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class _Refusal(Exception):
    """Why one file is not written."""


def pull(workspace: Workspace[Blocking], folder: Path, force: bool, progress: Progress) -> Transfer:
    with ExitStack() as stack:
        try:
            spool = stack.enter_context(tempfile.TemporaryFile())
            workspace.archive(to=spool)
            folder.mkdir(parents=True, exist_ok=True)
            root = os.open(folder, _FOLDER)
        except OSError as error:
            message = f"Cannot pull into {folder}: {error.strerror}. Choose another folder."
            raise StepwellError(Code.PULL_FAILED, message) from None
        stack.callback(os.close, root)
        archive, writer = stack.enter_context(zipfile.ZipFile(spool)), _FolderWriter(root, force)
        names = archive.namelist()
        for done, name in enumerate(names):
            progress(done, len(names))
            writer.write(name, archive.read(name))
    writer.result.sort()
    return writer.result


class _FolderWriter:
    def __init__(self, root: int, force: bool) -> None:
        self._root, self._force = root, force
        self._own: set[tuple[int, int]] = set()
        self.result = Transfer()

    def write(self, path: str, data: bytes) -> None:
        try:
            *folders, name = parts = paths.normalize(path).split("/")
            if any(part.lower() in PRIVATE_NAMES for part in parts):
                self.result.skip(path, "never pulled")
                return
            with _opened(self._root, folders) as folder:
                if self._write(folder, name, data):
                    self.result.written.append(path)
                else:
                    self.result.unchanged += 1
        except (_Refusal, StepwellError) as refusal:
            self.result.fail(path, str(refusal))
        except OSError as error:
            self.result.fail(path, f"cannot be written: {error.strerror}")

    def _write(self, folder: int, name: str, data: bytes) -> bool:
        try:
            old = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            old = None
        is_same = old is not None and _has_content(folder, name, old, data)
        if not is_same:
            if old:
                self._check_replaceable(old)
            _replace(folder, name, data, old)
        new = os.lstat(name, dir_fd=folder)
        if new.st_nlink == 1:
            self._own.add((new.st_dev, new.st_ino))
        return not is_same

    def _check_replaceable(self, old: os.stat_result) -> None:
        if (old.st_dev, old.st_ino) in self._own:
            raise _Refusal("this file system cannot tell its name from another file's")
        if stat.S_ISDIR(old.st_mode):
            raise _Refusal("a folder has its name")
        if not self._force:
            kind = "a link has its name" if stat.S_ISLNK(old.st_mode) else "the local file differs"
            raise _Refusal(f"{kind}; --force replaces it")


@contextmanager
def _opened(root: int, folders: list[str]) -> Iterator[int]:
    current = os.dup(root)
    try:
        for name in folders:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=current)
            if not stat.S_ISDIR(os.lstat(name, dir_fd=current).st_mode):
                raise _Refusal(f"{name} is a link or a file here, not a folder")
            above, current = current, os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=current)
            os.close(above)
        yield current
    finally:
        os.close(current)


def _open_in(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=folder)


def _has_content(folder: int, name: str, old: os.stat_result, data: bytes) -> bool:
    if not stat.S_ISREG(old.st_mode) or old.st_size != len(data):
        return False
    with open(name, "rb", opener=partial(_open_in, folder)) as file:
        return file.read() == data


def _replace(folder: int, name: str, data: bytes, old: os.stat_result | None) -> None:
    draft = f".{uuid.uuid4().hex}.part"
    try:
        with open(draft, "xb", opener=partial(_open_in, folder)) as file:
            if old and stat.S_ISREG(old.st_mode):
                os.fchmod(file.fileno(), old.st_mode & 0o777)
            file.write(data)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
