"""Rows that wait to be written, with one statement for each table.

apsw gives up the interpreter lock around every statement, and a busy process is slow to get it
back. So the number of statements counts for more than their size.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from itertools import chain, islice
from typing import Any, TypeAlias

from stepwell_store.db.database import Connection, unwatched

Row: TypeAlias = tuple[Any, ...]

_MOST_ROWS = 256


class Statement:
    """Writes rows that have these columns.

    Its values are padded to a power of two, so that a few prepared forms serve every number of
    rows. It says `OR FAIL`, which spares SQLite a journal: whoever meets an error rolls back.
    """

    is_early = False

    def __init__(self, table: str, columns: str) -> None:
        self._table = table
        self._columns = columns.split()
        self._sql_for = cache(self._sql)

    def execute(self, db: Connection, rows: Collection[Row]) -> None:
        rest = iter(rows)
        while some := list(islice(rest, _MOST_ROWS)):
            values = list(chain.from_iterable(some))
            size = 1 << (len(some) - 1).bit_length()
            if size > 1:
                values += [None] * ((size - len(some)) * len(self._columns))
                values.append(len(some))
            db.execute(self._sql_for(size), values)

    def _sql(self, size: int) -> str:
        raise NotImplementedError

    def _values(self, size: int) -> str:
        row = f"({','.join('?' * len(self._columns))})"
        return f"(VALUES {','.join([row] * size)}) LIMIT ?"


class Insert(Statement):
    """With `blob_by`, the table's `blob` is the ID of the blob that has the hash in that column.

    The column `blob` itself may be the one that is given the hash.
    """

    _conflict = "FAIL"

    def __init__(self, table: str, columns: str, blob_by: str | None = None) -> None:
        super().__init__(table, columns)
        self._blob_by = blob_by

    def _sql(self, size: int) -> str:
        prefix = "?" if size == 1 else "column"
        terms = {name: f"{prefix}{n}" for n, name in enumerate(self._columns, 1)}
        if self._blob_by:
            terms["blob"] = f"(SELECT id FROM blobs WHERE hash = {terms[self._blob_by]})"
        start = f"INSERT OR {self._conflict} INTO {self._table} ({', '.join(terms)})"
        listed = ", ".join(terms.values())
        if size == 1:
            return f"{start} VALUES ({listed})"
        return f"{start} SELECT {listed} FROM {self._values(size)}"


class InsertShared(Insert):
    """Skips the rows that are there already, and goes before the statements that look them up."""

    is_early = True
    _conflict = "IGNORE"


class Accumulate(Insert):
    """Where a row has these keys already, adds to its sums."""

    def __init__(self, table: str, keys: str, sums: str) -> None:
        super().__init__(table, f"{keys} {sums}")
        self._additions = ", ".join(f"{name} = {name} + excluded.{name}" for name in sums.split())

    def _sql(self, size: int) -> str:
        return f"{super()._sql(size)} ON CONFLICT DO UPDATE SET {self._additions}"


class Update(Statement):
    """The first column says which row to change."""

    def _sql(self, size: int) -> str:
        prefix = "?" if size == 1 else "new_values.column"
        key, *changes = (f"{name} = {prefix}{n}" for n, name in enumerate(self._columns, 1))
        source = "" if size == 1 else f"FROM (SELECT * FROM {self._values(size)}) new_values"
        return f"UPDATE OR FAIL {self._table} SET {', '.join(changes)} {source} WHERE {key}"


class Buffer:
    def __init__(self, db: Connection) -> None:
        self._db = unwatched(db)
        self._added: defaultdict[Statement, list[Row]] = defaultdict(list)
        self._updated: defaultdict[Statement, dict[object, Row]] = defaultdict(dict)

    def add(self, statement: Insert, *row: Any) -> None:
        self._added[statement].append(row)

    def update(self, statement: Update, row: Row) -> None:
        """Replaces any update of the same row that is still waiting."""
        self._updated[statement][row[0]] = row

    def __bool__(self) -> bool:
        return bool(self._added or self._updated)

    def flush(self) -> None:
        for statement in sorted(self._added, key=lambda each: not each.is_early):
            statement.execute(self._db, self._added[statement])
        for statement, rows in self._updated.items():
            statement.execute(self._db, rows.values())
        self.clear()

    def clear(self) -> None:
        self._added.clear()
        self._updated.clear()
