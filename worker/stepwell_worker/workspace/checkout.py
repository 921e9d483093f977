"""The workspace's files in a real folder, and what a program did to them. No link is followed."""

import errno
import logging
import os
import shutil
import stat
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from stepwell_store.files import content as contents
from stepwell_store.files import media_types, paths, rules
from stepwell_store.files.content import digest
from stepwell_store.files.globs import Glob, compile_glob
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Entry
from stepwell_worker.workspace import reading
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import is_file

log = logging.getLogger("stepwell.step")

_KEPT_BYTES = limits.MIB
"""Changed files past this are read again as they are staged, so that few are in memory."""


@contextmanager
def checkout(staging: Staging, glob: str | None, write_back: str | None) -> Iterator[Path]:
    wanted = None if write_back is None else compile_glob(write_back)
    with staging:
        entries, _ = staging.page(glob, 0, None)
    # The program gets a folder inside ours, so ours is still there whatever it does to its own.
    outer = Path(tempfile.mkdtemp(prefix="stepwell-checkout-")).resolve()
    remove = partial(remove_folder, outer)
    try:
        staging.on_close(remove)  # An abandoned tool may never leave the block.
        root = outer / "workspace"
        root.mkdir()
        _write_files(staging, entries, root)
        yield root
        if wanted is not None:
            with staging, staging.atomic():
                _stage(staging, {entry.path: entry for entry in entries}, root, wanted)
    finally:
        remove()


def _write_files(staging: Staging, entries: list[Entry], root: Path) -> None:
    """Everything is created exclusively, so two names that the disk takes for one are noticed."""
    made: set[str] = set()
    for entry, parts in reading.with_parts(staging, entries):
        with _translating_os_errors(entry.path):
            for folder in paths.ancestors(entry.path):
                if folder not in made:
                    (root / folder).mkdir()
                    made.add(folder)
            with (root / entry.path).open("xb") as file:
                file.writelines(parts)


def _stage(staging: Staging, checked_out: dict[str, Entry], root: Path, wanted: Glob) -> None:
    with _translating_os_errors("."):
        names = _names(root, wanted)
    removed = [path for path in checked_out if path not in names and wanted.matches(path)]
    changed: dict[str, bytes | None] = {}
    size = 0
    for path, name in sorted(names.items()):
        before = checked_out.get(path)
        data = _read(root / name, path, before, staging.max_write_bytes)
        if not _has_content(before, data):
            size += len(data)
            changed[path] = data if size <= _KEPT_BYTES else None
            rules.check_step_size(len(changed), size)
    staging.view.prepare_writes(changed)
    # Deletions go first, since a file may have become a folder, or a folder a file.
    for path in removed:
        if is_file(staging.latest(path)):
            staging.delete(path)
    for path, kept in changed.items():
        data = (
            _read(root / names[path], path, None, staging.max_write_bytes) if kept is None else kept
        )
        latest = staging.latest(path)
        if not _has_content(latest, data):
            staging.write(path, _content(path, data, latest, staging.max_write_bytes))


def _names(root: Path, wanted: Glob) -> dict[str, str]:
    """The name on disk of each workspace path that `wanted` matches."""
    if root.is_symlink() or not root.is_dir():
        raise StepwellError(
            Code.ARTIFACT_CHECKOUT_FAILED,
            "The checkout's folder was itself removed or replaced. Change only what is inside it.",
        )

    def may_hold_matches(folder: str) -> bool:
        folder = _comparable(folder)
        return folder.startswith(wanted.prefix) or wanted.prefix.startswith(folder)

    names: dict[str, str] = {}
    for name in _regular_files(root, may_hold_matches):
        if wanted.matches(_comparable(name)):
            path = _path_of(name)
            if names.setdefault(path, name) != name:
                raise StepwellError(
                    Code.ARTIFACT_PATH_CONFLICT,
                    f"Two files in the checkout are Unicode spellings of {quoted(path)}. "
                    "Rename or remove one.",
                )
            rules.check_file_count(len(names))
    return names


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def _path_of(name: str) -> str:
    try:
        name.encode()
    except UnicodeEncodeError:
        problem = "is not UTF-8"
    else:
        if "\\" not in name:
            return paths.normalize(name)
        problem = "has a backslash, which a workspace reads as a slash"
    raise StepwellError(
        Code.ARTIFACT_INVALID_PATH,
        f"The name {quoted(_comparable(name))} in the checkout {problem}. Rename the file, or "
        "leave it out of write_back.",
    )


def _read(place: Path, path: str, before: Entry | None, max_bytes: int) -> bytes:
    with _translating_os_errors(path), open(place, "rb", opener=open_in_place) as file:
        size = os.fstat(file.fileno()).st_size
        # A file that was written under a higher limit may yet be unchanged.
        if size > max_bytes and not (before and before.size == size):
            raise contents.too_large(path, f"{size:,}", max_bytes)
        return file.read(size)


def _has_content(entry: Entry | None, data: bytes) -> bool:
    return (
        entry is not None and entry.size == len(data) and entry.content_hash == digest(data).hex()
    )


def _content(path: str, data: bytes, latest: Entry | None, max_bytes: int) -> contents.Content:
    """A changed file keeps its type. A new one, such as a Makefile, is text if it reads as text."""
    if latest and is_file(latest):
        mime_type, may_be_text = latest.mime_type, latest.is_text
    else:
        is_unknown = media_types.inferred(path, False) == "application/octet-stream"
        mime_type, may_be_text = None, is_unknown and b"\0" not in data
    content: str | bytes = data
    if may_be_text:
        with suppress(UnicodeDecodeError):
            content = data.decode()
    return contents.prepare(path, content, mime_type, max_bytes)


@contextmanager
def _translating_os_errors(path: str) -> Iterator[None]:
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


def _regular_files(root: Path, enters: Callable[[str], bool]) -> Iterator[str]:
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
                for _ in _regular_files(root, lambda _: True):
                    pass
            shutil.rmtree(root, ignore_errors=True)
    if os.path.lexists(root):
        log.warning("checkout.not_removed", extra={"fields": {"folder": str(root)}})
