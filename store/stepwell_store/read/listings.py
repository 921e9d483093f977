"""Listing a snapshot's paths in SQL, from the indexes that hold them.

A statement here gives one row, however many files it covers: each row costs a release of the
interpreter lock, and getting that back can take milliseconds in a busy process.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from stepwell_store.db.database import Connection
from stepwell_store.files.globs import Glob
from stepwell_store.protocol import codec

Layers = tuple[tuple[int, int], ...]

_LARGEST_CHUNK = 2048
_FEW_VERSIONS = 256
# Text compares as UTF-8, which never has the byte FF.
_IN_RANGE = "path >= :start AND path < :prefix || CAST(x'ff' AS TEXT)"
_ROW = """json_array(v.path, v.version, v.mime_type, v.size, hex(v.hash), v.is_text, v.position,
    v.workspace, v.run_name, v.step, v.created_at, v.executable, v.is_streamed)"""


class Kind(Enum):
    LAYER = auto()
    """A workspace's versions, from its first."""
    CHANGES = auto()
    """Its versions since a checkpoint."""
    FILES = auto()
    """The files of a checkpoint or a base."""
    DELETIONS = auto()
    """A base's deleted paths."""


class Source(NamedTuple):
    kind: Kind
    is_crowded: bool = False
    """It is a few versions, in an index that also holds many later ones."""

    @property
    def is_copied(self) -> bool:
        return self.kind in (Kind.FILES, Kind.DELETIONS)


@dataclass(slots=True)
class Listing:
    """Sources of paths, nearest first. Of those that have a path, the nearest decides."""

    sources: tuple[Source, ...] = ()
    values: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_paths(cls, db: Connection, layers: Layers) -> "Listing":
        """Every path that ever had a version."""
        listing = cls()
        surveyed = _survey(db, layers, with_checkpoints=False) if len(layers) > 1 else [(0, 0, 0)]
        for (key, last), (_, is_crowded, _) in zip(layers, surveyed, strict=True):
            if key < 0:
                listing._add(Source(Kind.FILES), key=key)
                listing._add(Source(Kind.DELETIONS), key=key)
            else:
                listing._add(Source(Kind.LAYER, bool(is_crowded)), key=key, since=0, last=last)
        return listing

    @classmethod
    def of_files(cls, db: Connection, layers: Layers) -> "Listing":
        """The files, and only those deleted paths that the nearest checkpoint has not dropped."""
        listing, surveyed = cls(), _survey(db, layers, with_checkpoints=True)
        for n, (key, last) in enumerate(layers):
            since, is_crowded, _ = surveyed[n]
            if key > 0:
                below = next((files for *_, files in surveyed[n + 1 :] if files is not None), 0)
                source = Source(Kind.CHANGES if since else Kind.LAYER, bool(is_crowded))
                listing._add(source, key=key, since=since, last=last, below=below)
            if key < 0 or since:
                listing._add(Source(Kind.FILES), key=since or key)
                break
        return listing

    def _add(self, source: Source, **values: int) -> None:
        self.values |= {f"{name}{len(self.sources)}": value for name, value in values.items()}
        self.sources += (source,)

    def rows(self, db: Connection, glob: Glob, after: str, chunk: int) -> Iterator[list[Any]]:
        """Each path's last version as `_ROW` has it, in order, if it passes `glob.filters`."""
        sql, values = _rows_sql(self.sources, len(glob.filters)), self._values_for(glob)
        while True:
            # No path has the character U+0001.
            values["start"] = max(glob.prefix, f"{after}\x01")
            values["limit"] = min(chunk, _LARGEST_CHUNK) + len(self.sources)
            found = sorted(codec.loads(db.execute(sql, values).get))
            latest = list({row[0]: row for row in found}.values())
            if len(found) < values["limit"]:
                yield from latest
                return
            latest.pop()  # The limit may have cut off its nearest version.
            yield from latest
            after, chunk = latest[-1][0], min(chunk * 2, _LARGEST_CHUNK)

    def count(self, db: Connection, glob: Glob) -> int:
        """The files that pass `glob.filters`."""
        sql = _count_sql(self.sources, len(glob.filters))
        return int(db.execute(sql, self._values_for(glob)).get)

    def count_deletions(self, db: Connection) -> int:
        counts = [
            f"(SELECT count(*) FROM {_deletions(n)})"
            for n, source in enumerate(self.sources)
            if not source.is_copied
        ]
        return int(db.execute(f"SELECT {' + '.join(counts)}", self.values).get)

    def query(self) -> tuple[str, dict[str, Any]]:
        """SQL for each path's `is_deleted`, `path` and `position`, and the values to bind."""
        versions = _versions(self.sources, 0, "v.position, v.blob")
        sql = f"""SELECT blob IS NULL AS is_deleted, path, max(position) AS position
            FROM ({versions}) GROUP BY path"""
        return sql, self.values | {"start": "", "prefix": ""}

    def _values_for(self, glob: Glob) -> dict[str, Any]:
        values = self.values | {"start": glob.prefix, "prefix": glob.prefix}
        for n, (like, unlike) in enumerate(glob.filters):
            values |= {f"like{n}": like, f"unlike{n}": unlike}
        return values


def _survey(db: Connection, layers: Layers, *, with_checkpoints: bool) -> Sequence[Any]:
    """For each layer: its last checkpoint or 0, whether it is crowded, and its count of files."""
    sql = _survey_sql(len(layers), layers[-1][0] < 0, with_checkpoints)
    found = db.execute(sql, [value for layer in layers for value in layer]).get
    return [found[start : start + 3] for start in range(0, len(found), 3)]


@lru_cache(maxsize=64)
def _survey_sql(layers: int, has_base: bool, with_checkpoints: bool) -> str:
    columns = []
    for n in range(layers - has_base):
        own, last = f"workspace = ?{2 * n + 1}", f"?{2 * n + 2}"
        checkpoint = f"(SELECT max(position) FROM checkpoints WHERE {own} AND position <= {last})"
        since = f"coalesce({checkpoint}, 0)" if with_checkpoints else "0"
        versions = f"FROM versions INDEXED BY versions_in_order WHERE {own}"
        many = f"LIMIT 1 OFFSET {_FEW_VERSIONS}"
        columns += [
            since,
            f"""iif((SELECT 1 {versions} AND position > {last} {many}), (SELECT 1 {versions}
                AND position > {since} AND position <= {last} {many}) IS NULL, 0)""",
            f"(SELECT file_count {versions} AND position <= {last} ORDER BY position DESC LIMIT 1)",
        ]
    if has_base:
        columns += ["0", "0", f"(SELECT file_count FROM versions WHERE position = ?{2 * layers})"]
    return f"SELECT {', '.join(columns)}"


@lru_cache(maxsize=128)
def _rows_sql(sources: tuple[Source, ...], filters: int) -> str:
    versions = _versions(sources, filters, f"{_ROW} AS row")
    return f"""SELECT '[' || coalesce(group_concat(row), '') || ']'
        FROM ({versions} ORDER BY 1 LIMIT :limit) AS chunk"""


@lru_cache(maxsize=128)
def _count_sql(sources: tuple[Source, ...], filters: int) -> str:
    """Each source adds the paths that were no file below it, less those that it leaves deleted."""
    terms = []
    for n, source in enumerate(sources):
        table, condition = _paths(n, source, filters)
        if n < len(sources) - 1:
            condition += f""" AND (SELECT v.version = 1 OR v.file_count > coalesce((
                    SELECT file_count FROM versions INDEXED BY versions_in_order
                    WHERE workspace = :key{n} AND position < v.position
                    ORDER BY position DESC LIMIT 1), :below{n})
                FROM versions v WHERE v.position = f.position)"""
        terms.append(f"+ (SELECT count(*) FROM {table} WHERE {condition})")
        if not source.is_copied:
            terms.append(f"""- (SELECT count(*) FROM {_deletions(n)} AND {_IN_RANGE}
                AND {_passes(filters)} AND f.position = {_last_of_path(n)})""")
    return f"SELECT {' '.join(terms)}"


def _versions(sources: tuple[Source, ...], filters: int, columns: str) -> str:
    """Each source's paths, with their last version in that source as `v`."""
    selects = []
    for n, source in enumerate(sources):
        table, condition = _paths(n, source, filters)
        position = "f.position" if source.is_copied else _last_of_path(n)
        selects.append(f"""SELECT f.path AS path, {columns} FROM {table}
            CROSS JOIN versions v ON v.position = {position} WHERE {condition}""")
    return " UNION ALL ".join(selects)


def _paths(n: int, source: Source, filters: int) -> tuple[str, str]:
    """A table `f` in path order, and the condition under which it has a row for each path."""
    if source.is_copied:
        table = "checkpoint_files f"
        own = f"f.checkpoint = :key{n} AND f.is_deleted = {source.kind is Kind.DELETIONS:d}"
    elif source.kind is Kind.CHANGES:
        table, own = "checkpoint_changes f", f"f.checkpoint = :since{n} AND f.position <= :last{n}"
    else:
        table = "versions f INDEXED BY versions_first"
        own = f"f.workspace = :key{n} AND f.is_first AND f.position <= :last{n}"
    wanted = _IN_RANGE.replace("path", "f.path")
    if source.is_crowded:
        wanted = f"""f.path IN (SELECT path FROM versions INDEXED BY versions_in_order
            WHERE {_span(n)} AND {_IN_RANGE})"""
    return table, f"{own} AND {wanted} AND {_passes(filters)}"


def _passes(filters: int) -> str:
    tests = (f"f.path GLOB :like{n} AND f.path NOT GLOB :unlike{n}" for n in range(filters))
    return f"({' OR '.join(tests) or 1})"


def _span(n: int) -> str:
    return f"workspace = :key{n} AND position > :since{n} AND position <= :last{n}"


def _deletions(n: int) -> str:
    return f"versions f INDEXED BY versions_deleted WHERE blob IS NULL AND {_span(n)}"


def _last_of_path(n: int) -> str:
    return f"""(SELECT max(position) FROM versions INDEXED BY versions_by_path
        WHERE workspace = :key{n} AND path = f.path AND position <= :last{n})"""
