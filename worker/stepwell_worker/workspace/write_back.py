"""Staging what a program did to a checkout's folder."""

import hashlib
import os
import stat
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from stepwell_store.files import content, media_types, paths, rules, streams
from stepwell_store.files.globs import Glob
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Entry
from stepwell_worker.workspace.folders import open_in_place, regular_files, translating_os_errors
from stepwell_worker.workspace.ignores import Ignores
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.uploading import upload
from stepwell_worker.workspace.view import is_file


class _Change(NamedTuple):
    has_new_content: bool
    executable: bool
    sets_mode: bool
    """If not, a file that the workspace has keeps its own."""


def stage_changes(
    staging: Staging, before: dict[str, Entry], root: Path, wanted: Glob, ignores: Ignores | None
) -> None:
    with translating_os_errors("."):
        names = _names(root, wanted, ignores)
    changes: dict[str, _Change] = {}
    for path, name in sorted(names.items()):
        with _opened(root / name, path) as file:
            change = _compare(file, path, before.get(path), staging.max_file_bytes)
        if change.has_new_content or change.sets_mode:
            changes[path] = change
            rules.check_step_size(len(changes), 0)
    staging.view.prepare_writes(changes)
    # Deletions go first, since a file may have become a folder, or a folder a file.
    for path in before:
        if path not in names and wanted.matches(path) and is_file(staging.latest(path)):
            staging.delete(path)
    for path, change in changes.items():
        with _opened(root / names[path], path) as file:
            _stage(staging, path, file, change)


@contextmanager
def _opened(place: Path, path: str) -> Iterator[BufferedReader]:
    with translating_os_errors(path), open(place, "rb", opener=open_in_place) as file:
        yield file


def _compare(file: BufferedReader, path: str, before: Entry | None, max_bytes: int) -> _Change:
    status = os.fstat(file.fileno())
    is_new, executable = not _has_content(before, file), bool(status.st_mode & stat.S_IXUSR)
    if is_new and status.st_size > max_bytes:
        raise streams.too_large(quoted(path), max_bytes)
    return _Change(is_new, executable, executable != bool(before and before.executable))


def _has_content(entry: Entry | None, file: BufferedReader) -> bool:
    if entry is None or entry.size != os.fstat(file.fileno()).st_size:
        return False
    hashed = hashlib.sha256()
    for block in _blocks(file):
        hashed.update(block)
    return hashed.hexdigest() == entry.content_hash


def _blocks(file: BufferedReader) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, 64 * limits.KIB), b"")


def _stage(staging: Staging, path: str, file: BufferedReader, change: _Change) -> None:
    """The tool may have written or deleted `path` since it was checked out."""
    latest = staging.latest(path)
    latest = latest if is_file(latest) else None
    executable = latest.executable if latest and not change.sets_mode else change.executable
    if not change.has_new_content or _has_content(latest, file):
        if latest and latest.executable != executable:
            staging.copy(replace(latest, executable=executable), path)
        return
    size = file.seek(0, os.SEEK_END)
    # Room for one more write is left to the tool.
    room = limits.STEP_BYTES - staging.size - staging.max_write_bytes
    if size <= min(staging.max_write_bytes, room):
        file.seek(0)
        data = file.read(size)
        kind = _kind(path, latest, content.is_utf8(data), lambda: b"\0" in data)
        staging.write(path, content.Content(data, *kind), executable)
    else:
        staging.check_writable(path)
        sent = upload(staging, path, file)
        kind = _kind(path, latest, sent.is_text, lambda: any(b"\0" in b for b in _blocks(file)))
        staging.attach(path, sent, *kind, executable)


def _kind(
    path: str, latest: Entry | None, is_utf8: bool, has_nul: Callable[[], bool]
) -> tuple[str, bool]:
    """Its media type, and whether it is text.

    A changed file keeps its type. A new one, such as a Makefile, is text if it reads as text.
    """
    mime_type = (latest and latest.mime_type) or media_types.inferred(path, False)
    if not latest and mime_type == "application/octet-stream" and is_utf8 and not has_nul():
        return "text/plain", True
    was_text = bool(latest and latest.is_text)
    return mime_type, is_utf8 and (was_text or media_types.is_textual(mime_type))


def _names(root: Path, wanted: Glob, ignores: Ignores | None) -> dict[str, str]:
    """The name on disk of each workspace path that `wanted` matches."""
    if root.is_symlink() or not root.is_dir():
        raise StepwellError(
            Code.ARTIFACT_CHECKOUT_FAILED,
            "The checkout's folder was itself removed or replaced. Change only what is inside it.",
        )

    def may_hold_matches(name: str) -> bool:
        folder = _comparable(name)
        is_wanted = folder.startswith(wanted.prefix) or wanted.prefix.startswith(folder)
        return is_wanted and not (ignores and ignores.leaves_out(name, folder))

    names: dict[str, str] = {}
    for name in regular_files(root, may_hold_matches):
        path = _comparable(name)
        if wanted.matches(path) and not (ignores and ignores.leaves_out(name, path)):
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
