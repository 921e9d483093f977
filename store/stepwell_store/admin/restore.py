"""Installing a copy of a store as the database, once it is known to be sound."""

import os
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import apsw

from stepwell_store.admin.backup import sync
from stepwell_store.db import database, gaps, litestream
from stepwell_store.protocol.errors import Code, StepwellError

_LOGS = "-wal", "-journal"


class Contents(NamedTuple):
    position: int
    runs: int


def restore(source: Path, target: Path, count_damage: Callable[[Path], int]) -> Contents:
    """`target` appears whole and synced, or not at all. `count_damage` is given the future file."""
    try:
        if not source.is_file():
            raise _failed(f"There is no file at {source}. Name a backup or a copy of a database")
        _check_free(target)
        with (
            database.writer_lock(target),
            TemporaryDirectory(".partial", ".stepwell-restore-", target.parent) as folder,
        ):
            copy = Path(folder, "copy.db")
            _copy_files(source.resolve(), copy)
            _check_format(source, copy)
            if count := count_damage(copy):
                raise _damaged(source, f"findings: {count}")
            contents = _mark(copy)
            copy.chmod(source.stat().st_mode & 0o666 | 0o600)
            sync(copy)
            _check_free(target)
            os.link(copy, target)  # Unlike a rename, it fails if the name has been taken.
        sync(target.parent)
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise _damaged(source, error) from None
    except (OSError, apsw.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise _failed(
            f"{source} was not restored: {cause}. It must be readable, and {target.parent} must "
            "be a folder on a local disk that is writable and has room"
        ) from None
    return contents


def _check_free(target: Path) -> None:
    """SQLite would replay a leftover log, and Litestream go on from its place in another one."""
    if os.path.lexists(target):
        raise StepwellError(
            Code.RESTORE_EXISTS,
            f"{target} exists, and a restore never replaces a file. Move it away, or choose "
            "another name with --db.",
        )
    names = [*(target.name + end for end in (*_LOGS, "-shm")), f".{target.name}-litestream"]
    if found := [name for name in names if os.path.lexists(target.with_name(name))]:
        raise StepwellError(
            Code.RESTORE_EXISTS,
            f"An earlier database left {', '.join(found)} in {target.parent}. Stop whatever used "
            "it and move that away, or choose another name with --db.",
        )


def _copy_files(source: Path, copy: Path) -> None:
    """Byte for byte, since SQLite writes beside a file that it opens, even to read."""

    def states() -> dict[str, tuple[int, int]]:
        paths = {end: Path(f"{source}{end}") for end in ("", *_LOGS)}
        stats = {end: path.stat() for end, path in paths.items() if path.exists()}
        return {end: (stat.st_size, stat.st_mtime_ns) for end, stat in stats.items()}

    before = states()
    for end in before:
        shutil.copyfile(f"{source}{end}", f"{copy}{end}")
    if states() != before:
        raise _failed(
            f"{source} changed while it was read. Copy a store that is in use with "
            "`stepwell backup`, and restore that"
        )


def _check_format(source: Path, copy: Path) -> None:
    foreign = _failed(f"{source} is not a Stepwell database, or it is empty")
    try:
        with closing(apsw.Connection(str(copy))) as db:
            db.pragma("journal_mode", "delete")  # Takes in what the log holds.
    except apsw.NotADBError:
        raise foreign from None
    try:
        database.open_existing(copy).close()
    except StepwellError as error:
        if error.code in (Code.STORE_FOREIGN, Code.STORE_NOT_FOUND):
            raise foreign from None
        raise StepwellError(error.code, error.message.replace(str(copy), str(source))) from None


def _mark(copy: Path) -> Contents:
    with closing(apsw.Connection(str(copy))) as db:
        gaps.mark_as_copy(db)
        litestream.drop_tables(db)
        runs = database.scalar(db, "SELECT count(*) FROM runs")
        return Contents(database.last_position(db), runs)


def _damaged(source: Path, cause: object) -> StepwellError:
    return StepwellError(
        Code.STORE_DAMAGED,
        f"{source} is damaged ({cause}), and was not restored. Try an older copy.",
    )


def _failed(message: str) -> StepwellError:
    return StepwellError(Code.RESTORE_FAILED, f"{message}.")
