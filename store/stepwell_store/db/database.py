"""Opening the database: pragmas, transactions, migrations and the single writer's lock."""

from collections import namedtuple
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, cast

import apsw
import filelock

from stepwell_store.db import litestream, terms
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError

Connection: TypeAlias = apsw.Connection
Cursor: TypeAlias = apsw.Cursor
DatabaseError = apsw.Error
CorruptError = apsw.CorruptError

BUSY_MILLISECONDS = 5000
APPLICATION_ID = int.from_bytes(b"StpW")
MIGRATIONS = [
    script.read_text("utf-8")
    for script in sorted((resources.files(__package__) / "sql").iterdir(), key=lambda f: f.name)
]
_CACHED_STATEMENTS = 300
_LOG_PAGES = 4000
_ROW_TYPES: dict[str, Any] = {}
_INSERTIONS: dict[str, tuple[list[str], str]] = {}


def each(db: Connection, sql: str, *values: Any) -> Iterator[Any]:
    """A query's rows as they are read: tuples whose fields are named after the columns."""
    cursor, kind = db.execute(sql, values), _ROW_TYPES.get(sql)
    for row in cursor:
        if kind is None:
            if len(_ROW_TYPES) >= _CACHED_STATEMENTS:
                _ROW_TYPES.clear()
            names = [name for name, _ in cursor.get_description()]
            kind = _ROW_TYPES[sql] = namedtuple("Row", names, rename=True)
        yield tuple.__new__(kind, row)


def rows(db: Connection, sql: str, *values: Any) -> list[Any]:
    return list(each(db, sql, *values))


def one(db: Connection, sql: str, *values: Any) -> Any:
    """The only row of a query, or None. Reading to the end releases the statement's snapshot."""
    found = list(each(db, sql, *values))
    return found[0] if found else None


def scalar(db: Connection, sql: str, *values: Any) -> Any:
    found = db.execute(sql, values).fetchall()
    return found[0][0] if found else None


def insert(db: Connection, table: str, /, **columns: Any) -> int:
    """Gives the new row's ID."""
    names, sql = _INSERTIONS.get(table, (None, ""))
    if names != [*columns]:
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        _INSERTIONS[table] = [*columns], sql
    db.execute(sql, [*columns.values()])
    return db.last_insert_rowid()


@contextmanager
def transaction(db: Connection, *, write: bool = False) -> Iterator[Connection]:
    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    try:
        yield db
        db.execute("COMMIT")
    except BaseException:
        # SQLite has already rolled back after some errors, a full disk among them.
        if db.in_transaction:
            db.execute("ROLLBACK")
        raise


class _Unwatched:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def execute(self, sql: str, values: Any = None) -> Cursor:
        return Cursor(self._db).execute(sql, values)


def unwatched(db: Connection) -> Connection:
    """The connection without its `cursor_factory`. It offers only `execute`."""
    return cast("Connection", _Unwatched(db))


def store_id(db: Connection) -> str:
    return str(scalar(db, "SELECT id FROM store"))


def last_position(db: Connection) -> int:
    return int(scalar(db, "SELECT position FROM store"))


def open_reader(path: Path) -> Connection:
    """A read-only connection. Raises `store.unavailable` until a writer has set the file up."""
    if _format_of(path) < len(MIGRATIONS):
        raise StepwellError(
            Code.STORE_UNAVAILABLE,
            "The database is not set up for this version yet. Start its `stepwell writer`.",
        )
    return _connect(path, apsw.SQLITE_OPEN_READONLY)


def open_existing(path: Path) -> Connection:
    """A read-only connection for a command, which has no writer to wait for."""
    if not _format_of(path):
        raise StepwellError(
            Code.STORE_NOT_FOUND, f"There is no store at {path}. Name one with --project or --db."
        )
    return _connect(path, apsw.SQLITE_OPEN_READONLY)


@contextmanager
def in_present_format(path: Path) -> Iterator[Path]:
    """For a command that only reads: the store, or a migrated copy if its format is earlier.

    Migrating the file itself would spoil it for the release that wrote it.
    """
    with closing(open_existing(path)) as db, ExitStack() as stack:
        if db.pragma("user_version") < len(MIGRATIONS):
            path = Path(stack.enter_context(TemporaryDirectory(prefix="stepwell-")), "copy.db")
            try:
                db.execute("VACUUM INTO ?", (str(path),))
            except apsw.Error as error:
                raise _cannot_open(path, error) from None
            with open_writer(path):
                pass
        yield path


@contextmanager
def open_writer(path: Path) -> Iterator[Connection]:
    """The one connection that may write, on a file that is created or migrated as needed."""
    _format_of(path)
    with writer_lock(path):
        try:
            db = _connect(path, apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE, _Writer)
            shared = cast("_Writer", db).log = litestream.SharedLog(db, lambda: _beside(path))
            _configure(db)
            shared.tend()
            _migrate(db)
        except apsw.Error as error:
            raise _cannot_open(path, error) from None
        try:
            yield db
        finally:
            shared.close()
            db.close()


class _Writer(apsw.Connection):
    log: litestream.SharedLog


def shared_log(db: Connection) -> litestream.SharedLog | None:
    """That of a connection from `open_writer`."""
    return db.log if isinstance(db, _Writer) else None


class Checkpointer:
    """A second connection in the writer's process, to copy the log into the file beside it."""

    def __init__(self, path: Path) -> None:
        self._db = _beside(path)

    def copy(self) -> bool:
        """Gives whether the log is nearly at the length where a commit would have to copy it."""
        if one(self._db, "SELECT 1 FROM sqlite_schema WHERE name = ?", litestream.TABLES[0]):
            return False  # It would get in the way of Litestream's checkpoints.
        with suppress(apsw.BusyError):  # The writer is at it.
            return self._db.wal_checkpoint()[0] > _LOG_PAGES * 2 // 3
        return False

    def close(self) -> None:
        self._db.close()


def open_in_memory() -> Connection:
    """An empty store that lasts as long as this connection."""
    db = _connect(Path(":memory:"), apsw.SQLITE_OPEN_READWRITE)
    _configure(db)
    _migrate(db)
    return db


def _beside(path: Path) -> Connection:
    db = _connect(path, apsw.SQLITE_OPEN_READWRITE)
    _sync_fully(db)
    return db


def _connect(path: Path, flags: int, kind: type[Connection] = Connection) -> Connection:
    db = kind(str(path), flags=flags, statementcachesize=_CACHED_STATEMENTS)
    db.set_busy_timeout(BUSY_MILLISECONDS)
    # Otherwise SQLite plans a statement again for each new value bound to a range or a LIMIT.
    db.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
    return db


def _sync_fully(db: Connection) -> None:
    db.pragma("synchronous", "full")
    db.pragma("fullfsync", 1)  # On macOS a plain fsync stops at the drive's cache.


def _configure(db: Connection) -> None:
    if not scalar(db, "PRAGMA user_version"):
        db.pragma("auto_vacuum", "incremental")  # Can only be chosen before the first table.
        if not db.pragma("auto_vacuum"):  # Litestream was quicker.
            db.execute("VACUUM")
    db.pragma("journal_mode", "wal")
    _sync_fully(db)
    db.pragma("temp_store", "memory")
    db.pragma("cache_size", -16 * limits.KIB)
    db.pragma("wal_autocheckpoint", _LOG_PAGES)  # A page that many commits touch is copied once.
    db.pragma("journal_size_limit", 64 * limits.MIB)
    db.create_scalar_function("metadata_terms", terms.hex_terms, 1)  # type: ignore[arg-type]


def _migrate(db: Connection) -> None:
    done = scalar(db, "PRAGMA user_version")
    for number, script in enumerate(MIGRATIONS[done:], done + 1):
        with transaction(db, write=True):
            db.execute(script).fetchall()
            db.pragma("application_id", APPLICATION_ID)
            db.pragma("user_version", number)


def _format_of(path: Path) -> int:
    """The file's format version, 0 if it is new. Looks through a connection that cannot write."""
    try:
        if not path.exists():
            return 0
        db = _connect(path, apsw.SQLITE_OPEN_READONLY)
        try:
            owner, version, tables = one(
                db,
                """SELECT application_id, user_version,
                    (SELECT count(*) FROM sqlite_schema WHERE name NOT IN (?, ?))
                FROM pragma_application_id, pragma_user_version""",
                *litestream.TABLES,
            )
            is_released = scalar(db, "SELECT 1 FROM sqlite_schema WHERE name = 'is_released'")
        finally:
            db.close()
    except apsw.NotADBError:
        raise _foreign(path) from None
    except (apsw.Error, OSError) as error:
        raise _cannot_open(path, error) from None
    if owner != APPLICATION_ID and (owner or version or tables):
        raise _foreign(path)
    if 2 <= version <= 11 and not is_released:
        raise StepwellError(
            Code.STORE_CANNOT_OPEN,
            f"{path} was written by an unreleased build of Stepwell (its format {version}), and "
            "cannot be migrated. Open it with that build, or choose another file with --db. The "
            "file was not changed.",
        )
    if version > len(MIGRATIONS):
        raise StepwellError(
            Code.STORE_TOO_NEW,
            f"{path} has format {version}, from a newer Stepwell; this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade Stepwell. The file was not changed.",
        )
    return int(version)


@contextmanager
def writer_lock(path: Path) -> Iterator[None]:
    """An OS lock, so it goes when its process does, however that ends."""
    lock = filelock.FileLock(f"{path.resolve()}.lock", thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise StepwellError(
            Code.STORE_LOCKED,
            f"Another Stepwell is writing to {path}. Stop it, or choose another file with --db.",
        ) from None
    except OSError as error:
        raise _cannot_open(path, error) from None
    try:
        yield
    finally:
        lock.release()


def _foreign(path: Path) -> StepwellError:
    return StepwellError(
        Code.STORE_FOREIGN,
        f"{path} is not a Stepwell database, and was not changed. Choose another file with --db.",
    )


def _cannot_open(path: Path, error: Exception) -> StepwellError:
    return StepwellError(Code.STORE_CANNOT_OPEN, f"The database {path} cannot be opened: {error}.")
