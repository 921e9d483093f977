"""Listing the rows that pass several filters, at the cost of the narrowest."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from stepwell_store.db.database import Connection, each

_FIRST_STRIDE, _LONGEST_STRIDE = 128, 8192


class Index(NamedTuple):
    """A table or index that gives, in order, the IDs of the rows for which `column` is `value`."""

    table: str
    id: str
    column: str
    value: object
    partial: tuple[str, ...] = ()
    """The conditions of a partial index, which SQLite uses only if the query repeats them."""

    def test(self, alias: str) -> str:
        return " AND ".join(f"{alias}.{each}" for each in (f"{self.column} = ?", *self.partial))

    def where(self, alias: str) -> str:
        return f"{self.table} {alias} WHERE {self.test(alias)}"


def of_tenant(table: str, tenant: str, *partial: str) -> Index:
    return Index(table, "id", "tenant", tenant, ("tenant != ''", *partial))


def newest_first(
    db: Connection, columns: str, joins: str, indexes: Sequence[Index], before: int
) -> Iterator[Any]:
    """Rows under the ID `before`. In `joins`, `{id}` stands for a row's ID.

    Each stretch is walked along the index that is sparsest there, and tested against the others.
    """
    stride = _FIRST_STRIDE
    while before:
        ends = _ends(db, indexes, before, stride) if len(indexes) > 1 else [0]
        end = min(ends)
        others = list(indexes)
        leader = others.pop(ends.index(end))
        key = f"leader.{leader.id}"
        tests = "".join(
            f" AND EXISTS (SELECT 1 FROM {other.where('o')} AND o.{other.id} = {key})"
            for other in others
        )
        sql = f"""SELECT {columns} FROM {leader.table} leader {joins.format(id=key)}
            WHERE {leader.test("leader")} AND {key} >= ? AND {key} < ? {tests}
            ORDER BY {key} DESC"""
        yield from each(db, sql, leader.value, end, before, *(other.value for other in others))
        before, stride = end, min(stride * 2, _LONGEST_STRIDE)


def _ends(db: Connection, indexes: Sequence[Index], before: int, stride: int) -> list[int]:
    """How far back each index gets in so many entries: 0 if to its start."""
    probes = ", ".join(
        f"""coalesce((SELECT {index.id} FROM {index.where("i")} AND {index.id} < ?
            ORDER BY {index.id} DESC LIMIT 1 OFFSET ?), 0)"""
        for index in indexes
    )
    values: list[Any] = [value for index in indexes for value in (index.value, before, stride)]
    return list(db.execute(f"SELECT {probes}", values).get)
