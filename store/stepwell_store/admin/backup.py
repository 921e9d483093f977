"""Copying a live store to one file."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import apsw

from stepwell_store.db import database, gaps, litestream
from stepwell_store.protocol.errors import Code, StepwellError


def back_up(source: Path, target: Path) -> int:
    """Gives the copy's last position. `target` appears whole and synced, or not at all."""
    with closing(database.open_existing(source)) as db:
        try:
            _check_free(target)
            handle, name = tempfile.mkstemp(".partial", ".stepwell-backup-", target.parent)
            try:
                position = _copy(db, name)
                os.fsync(handle)
                os.link(name, target)  # Unlike a rename, it fails if the name has been taken.
            finally:
                os.close(handle)
                Path(name).unlink()
            sync(target.parent)
        except FileExistsError:
            raise _taken(target) from None
        except (OSError, apsw.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StepwellError(
                Code.BACKUP_FAILED,
                f"{target} was not written: {cause}. Its folder must exist on a local disk, be "
                "writable and have room. If the store is at fault, `stepwell verify` says how.",
            ) from None
    return position


def _check_free(target: Path) -> None:
    """SQLite would replay another database's leftover log into the copy."""
    for path in (target, Path(f"{target}-wal"), Path(f"{target}-journal")):
        if os.path.lexists(path):
            raise _taken(path)


def _copy(db: database.Connection, name: str) -> int:
    # One statement reads one snapshot. It leaves out free pages, and so any deleted content.
    db.execute("VACUUM INTO ?", (name,))
    with closing(apsw.Connection(name)) as copy:
        copy.pragma("journal_mode", "off")  # Nobody has this file until it is complete.
        gaps.mark_as_copy(copy)
        litestream.drop_tables(copy)
        return database.last_position(copy)


def sync(path: Path) -> None:
    """A file, or the names in a folder."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def _taken(path: Path) -> StepwellError:
    return StepwellError(
        Code.BACKUP_EXISTS, f"{path} exists, and a backup never overwrites. Choose another name."
    )
