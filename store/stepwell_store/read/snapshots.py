"""A workspace at one position in its history."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from stepwell_store.db.database import Connection, each, one, scalar
from stepwell_store.files.globs import Glob
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import Entry, step_id
from stepwell_store.read.listings import Layers, Listing

LATEST = 2**63 - 1
MOST_LAYERS = 12
"""A workspace reads its own layer and fewer than this many ancestors'. A base has the rest."""


class Version(NamedTuple):
    path: str
    version: int
    mime_type: str | None
    size: int | None
    hash: bytes | None
    is_text: bool
    position: int
    workspace: int
    run_name: str
    step: int
    created_at: int
    executable: bool = False
    is_streamed: bool = False

    @property
    def deleted(self) -> bool:
        return self.hash is None

    @property
    def content_hash(self) -> str | None:
        return None if self.hash is None else self.hash.hex()

    def entry(self) -> Entry:
        return Entry(
            self.path,
            self.version,
            self.mime_type,
            self.size,
            self.content_hash,
            bool(self.is_text),
            bool(self.executable),
            bool(self.is_streamed),
        )

    def file_json(self) -> JsonObject:
        return {
            "path": self.path,
            "version": self.version,
            "mimeType": self.mime_type,
            "sizeBytes": self.size,
            "contentHash": self.content_hash,
            "executable": bool(self.executable),
        }

    def receipt_json(self) -> JsonObject:
        return (
            self.file_json()
            | ({"deleted": True} if self.deleted else {})
            | {
                "runId": self.run_name,
                "stepId": step_id(self.run_name, self.step),
                "createdAt": clock.iso(self.created_at),
            }
        )


COLUMNS = ", ".join(f"v.{name}" for name in Version._fields)
_SELECT = f"SELECT {COLUMNS} FROM versions v"
_HASH = Version._fields.index("hash")


class _Probe(NamedTuple):
    """A question to all layers in one statement: to each, to a base, and what is made of them."""

    layer: str
    base: str
    whole: str


_OWN = "workspace = {key} AND position <= {last}"
_BASE = "FROM checkpoint_files WHERE checkpoint = {key} AND is_deleted"
_LAST_OF_PATH = _Probe(
    f"(SELECT max(position) FROM versions INDEXED BY versions_by_path WHERE {_OWN} AND path = ?1)",
    f"(SELECT position {_BASE} IN (0, 1) AND path = ?1 AND position <= {{last}})",
    f"{_SELECT} WHERE position = coalesce({{}}, NULL)",
)
_PLACE_OF_PATH = _LAST_OF_PATH._replace(whole="SELECT coalesce({}, NULL) AS p WHERE p NOT NULL")
_LAST = _Probe(
    f"(SELECT max(position) FROM versions INDEXED BY versions_in_order WHERE {_OWN})",
    "{last}",
    "SELECT position, file_count FROM versions WHERE position = coalesce({}, ?1)",
)
# The last name up to ?1 that any version has, even one past the layer's last position.
_NAME = "coalesce((SELECT max(path) {} AND path <= ?1 AND {{last}}), '')"
_NAME_BEFORE = _Probe(
    _NAME.format("FROM versions INDEXED BY versions_by_path WHERE workspace = {key}"),
    ", ".join(_NAME.format(f"{_BASE} = {flag}") for flag in (0, 1)),
    "SELECT max({}, '')",
)
# The rows of a table `v` that the workspace ?1 has up to the position ?2, and past ?3.
_OWN_SPAN = "{} WHERE v.workspace = ?1 AND v.position <= ?2 AND v.position > ?3"
_INHERITED_SPAN = """inheritances CROSS JOIN {} WHERE fork = ?1 AND through > ?3
    AND v.workspace = ancestor AND v.position <= min(through, ?2) AND v.position > ?3"""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`layers` are (workspace, last position): its own, then those that a fork inherits.

    In a deep fork the last of them is a base, whose number is negative.
    Versions are only ever appended, so a snapshot reads the same in any later transaction.
    """

    layers: Layers

    @classmethod
    def of(cls, workspace: int, inherits: str | None, position: int = LATEST) -> "Snapshot":
        inherited = map(tuple, codec.loads(inherits)) if inherits else ()
        return cls(((workspace, position), *inherited))

    def until(self, db: Connection, position: int) -> "Snapshot":
        """For its files at an earlier position. It may be an ancestor's snapshot."""
        layers = self.layers
        if layers[-1][0] < 0 and position < layers[-1][1]:  # A base knows only its last state.
            sql = """SELECT w.id, w.inherits FROM inheritances i CROSS JOIN workspaces w
                WHERE fork = ? AND through >= ? AND w.id = ancestor ORDER BY ancestor LIMIT 1"""
            layers = Snapshot.of(*one(db, sql, layers[0][0], position)).layers
        return Snapshot(tuple((key, min(last, position)) for key, last in layers))

    def latest(self, db: Connection, path: str) -> Version | None:
        """The path's last version, which may be a deletion."""
        row = self._probe(db, _LAST_OF_PATH, path)
        return Version._make(row) if row else None

    def position_of(self, db: Connection, path: str) -> int | None:
        """Of the path's last version. This works on a store of any format."""
        row = self._probe(db, _PLACE_OF_PATH, path)
        return int(row[0]) if row else None

    def numbered(self, db: Connection, path: str, version: int) -> Version | None:
        latest = self.latest(db, path)
        if latest is None or latest.version <= version:
            return latest if latest and latest.version == version else None
        table = "versions v INDEXED BY versions_by_number"
        for span in self._spans():
            sql = f"SELECT {COLUMNS} FROM {span.format(table)} AND path = ?4 AND version = ?5"
            values = (*self.layers[0], 0, path, version)
            for row in db.execute(f"{sql} LIMIT 1", values).fetchall():
                return Version._make(row)
        return None

    def file_count(self, db: Connection) -> int:
        row = self._probe(db, _LAST, 0)
        return int(row[1]) if row else 0

    def last_position(self, db: Connection) -> int:
        """Of its last version, or 0."""
        row = self._probe(db, _LAST, 0)
        return int(row[0]) if row else 0

    def _probe(self, db: Connection, probe: _Probe, value: object) -> Any:
        # Only `verify`, on a store of an earlier format, meets more layers than fit in one go.
        for start in range(0, len(self.layers), MOST_LAYERS + 1):
            layers = self.layers[start : start + MOST_LAYERS + 1]
            sql = _probe_sql(probe, len(layers), layers[-1][0] < 0)
            for row in db.execute(sql, [value, *chain.from_iterable(layers)]).fetchall():
                return row
        return None

    def entries(
        self, db: Connection, prefix: str = "", after: str = "", chunk: int = 128
    ) -> Iterator[Version]:
        """The last version of each path, deletions included, in code point order."""
        listing = Listing.of_paths(db, self.layers)
        return _versions(listing.rows(db, Glob.under(prefix), after, chunk))

    def files(
        self, db: Connection, glob: Glob, after: str = "", chunk: int = 128
    ) -> Iterator[Version]:
        return _versions(_matching(db, Listing.of_files(db, self.layers), glob, after, chunk))

    def page(
        self, db: Connection, glob: Glob, offset: int, limit: int | None
    ) -> tuple[list[Version], int]:
        """Some of the matching files, and how many match in all."""
        listing = Listing.of_files(db, self.layers)
        files = _matching(db, listing, glob, "", LATEST if limit is None else offset + limit + 1)
        skipped = sum(1 for _ in islice(files, offset))
        page = list(_versions(islice(files, limit)))
        if limit is None or len(page) < limit:
            return page, skipped + len(page)
        if glob.matches_all:
            return page, self.file_count(db)
        if glob.is_exact:
            return page, listing.count(db, glob)
        return page, skipped + len(page) + sum(1 for _ in files)

    def count_under(self, db: Connection, folder: str, most: int) -> int:
        prefix = f"{folder}/"
        # "0" is the character after "/". Mostly nothing was ever there, which is quick to see.
        nearest = self._probe(db, _NAME_BEFORE, f"{folder}0")[0]
        if nearest < prefix:
            return 0
        return len(list(islice(self.files(db, Glob.under(prefix), chunk=most), most)))

    def above(self, db: Connection, path: str) -> Iterator[Version]:
        """The last versions of the paths that `path` needs as folders, outermost first."""
        if "/" not in path:
            return iter(())
        return filter(None, (self.latest(db, name) for name in sorted(self._used_above(db, path))))

    def _used_above(self, db: Connection, path: str) -> Iterator[str]:
        """The folders of `path` that were ever a file's name, without a look-up for each of 500.

        Such a name is also a prefix of whatever sorts between it and `path`.
        """
        end = path.rfind("/")
        while end > 0 and (nearest := self._probe(db, _NAME_BEFORE, path[:end])[0]):
            if nearest == path[:end]:
                yield nearest
            end = path.rfind("/", 0, end)
            while end > 0 and not nearest.startswith(path[:end]):
                end = path.rfind("/", 0, end)

    def history(self, db: Connection, path: str | None, after: int, limit: int) -> list[Version]:
        """Versions in the order written, from just past the position `after`."""
        table = f"versions v INDEXED BY versions_{'by_path' if path else 'in_order'}"
        found = self.in_order(db, COLUMNS, table, after, path)
        return list(map(Version._make, islice(found, limit)))

    def in_order(
        self, db: Connection, columns: str, table: str, after: int, path: str | None = None
    ) -> Iterator[Any]:
        """Its own and its ancestors' rows of a table called `v`, past a position, oldest first."""
        only, more = ("AND path = ?4", [path]) if path else ("", [])
        for span in reversed(self._spans()):
            order = "ancestor, v.position" if span is _INHERITED_SPAN else "v.position"
            sql = f"SELECT {columns} FROM {span.format(table)} {only} ORDER BY {order}"
            yield from each(db, sql, *self.layers[0], after, *more)

    def touched(self, db: Connection, since: int) -> list[str]:
        """The paths that have a version past a position, sorted."""
        table = "versions v INDEXED BY versions_in_order"
        sql = " UNION ".join(f"SELECT path FROM {span.format(table)}" for span in self._spans())
        found = scalar(
            db, f"SELECT json_group_array(DISTINCT path) FROM ({sql})", *self.layers[0], since
        )
        return sorted(codec.loads(found))

    def inherited_through(self, db: Connection, ancestor: int) -> int:
        """The last position that it has of another workspace, or 0."""
        sql = "SELECT through FROM inheritances WHERE fork = ? AND ancestor = ?"
        return scalar(db, sql, self.layers[0][0], ancestor) or 0

    def _spans(self) -> tuple[str, ...]:
        return (_OWN_SPAN, _INHERITED_SPAN) if len(self.layers) > 1 else (_OWN_SPAN,)


@lru_cache(maxsize=128)
def _probe_sql(probe: _Probe, layers: int, has_base: bool) -> str:
    parts = [probe.layer] * (layers - has_base) + [probe.base] * has_base
    bound = (part.format(key=f"?{2 * n}", last=f"?{2 * n + 1}") for n, part in enumerate(parts, 1))
    return probe.whole.format(", ".join(bound))


def _matching(
    db: Connection, listing: Listing, glob: Glob, after: str, chunk: int
) -> Iterator[list[Any]]:
    files = (row for row in listing.rows(db, glob, after, chunk) if row[_HASH])
    return files if glob.is_exact else (row for row in files if glob.matches(row[0]))


def _versions(rows: Iterable[list[Any]]) -> Iterator[Version]:
    for row in rows:
        row[_HASH] = bytes.fromhex(row[_HASH]) or None
        yield Version._make(row)
