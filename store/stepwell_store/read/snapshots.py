"""A workspace at one position in its history."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from stepwell_store.db.database import Connection, scalar
from stepwell_store.files.globs import Glob
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import Entry, step_id

LATEST = 2**63 - 1
_PATH, _HASH = attrgetter("path"), attrgetter("hash")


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
        )

    def file_json(self) -> JsonObject:
        return {
            "path": self.path,
            "version": self.version,
            "mimeType": self.mime_type,
            "sizeBytes": self.size,
            "contentHash": self.content_hash,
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


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`layers` are (workspace, last position): its own, then those that a fork inherits.

    Versions are only ever appended, so a snapshot reads the same in any later transaction.
    """

    layers: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, workspace: int, inherits: str | None, position: int = LATEST) -> "Snapshot":
        inherited = map(tuple, codec.loads(inherits)) if inherits else ()
        return cls(((workspace, position), *inherited))

    def until(self, position: int) -> "Snapshot":
        return Snapshot(tuple((workspace, min(last, position)) for workspace, last in self.layers))

    def latest(self, db: Connection, path: str) -> Version | None:
        """The path's last version, which may be a deletion."""
        sql = f"""{_SELECT} INDEXED BY versions_by_path
            WHERE workspace = ? AND position <= ? AND path = ? ORDER BY position DESC LIMIT 1"""
        return self._first(db, sql, path)

    def numbered(self, db: Connection, path: str, version: int) -> Version | None:
        sql = f"""{_SELECT} INDEXED BY versions_by_number
            WHERE workspace = ? AND position <= ? AND path = ? AND version = ?"""
        return self._first(db, sql, path, version)

    def _first(self, db: Connection, sql: str, *values: object) -> Version | None:
        for layer in self.layers:
            for row in db.execute(sql, (*layer, *values)).fetchall():
                return Version._make(row)
        return None

    def file_count(self, db: Connection) -> int:
        sql = """SELECT file_count FROM versions WHERE workspace = ? AND position <= ?
            ORDER BY position DESC LIMIT 1"""
        for layer in self.layers:
            if (count := scalar(db, sql, *layer)) is not None:
                return int(count)
        return 0

    def entries(
        self, db: Connection, prefix: str = "", after: str = "", chunk: int = 128
    ) -> Iterator[Version]:
        """The last version of each path, deletions included, in code point order."""
        streams = [_layer_entries(db, layer, prefix, after, chunk) for layer in self.layers]
        if len(streams) == 1:
            return streams[0]
        # The merge is stable, so of the layers that have a path the nearest comes first.
        merged = heapq.merge(*streams, key=_PATH)
        return (next(same) for _, same in groupby(merged, _PATH))

    def files(self, db: Connection, glob: Glob, after: str = "") -> Iterator[Version]:
        entries = self.entries(db, glob.prefix, after)
        return (entry for entry in entries if entry.hash and glob.matches(entry.path))

    def page(
        self, db: Connection, glob: Glob, offset: int, limit: int | None
    ) -> tuple[list[Version], int]:
        """Some of the matching files, and how many match in all."""
        files = self.files(db, glob)
        skipped = sum(1 for _ in islice(files, offset))
        page = list(islice(files, limit))
        if glob.matches_all:
            return page, self.file_count(db)
        return page, skipped + len(page) + sum(1 for _ in files)

    def count_under(self, db: Connection, folder: str, most: int) -> int:
        entries = self.entries(db, f"{folder}/", chunk=most)
        return len(list(islice(filter(_HASH, entries), most)))

    def above(self, db: Connection, path: str) -> Iterator[Version]:
        """The last versions of the paths that `path` needs as folders, outermost first."""
        if "/" not in path:
            return iter(())
        used = {up for workspace, _ in self.layers for up in _used_above(db, workspace, path)}
        return filter(None, (self.latest(db, folder) for folder in sorted(used)))

    def history(self, db: Connection, path: str | None, after: int, limit: int) -> list[Version]:
        """Versions in the order written, from just past the position `after`."""
        index, only = ("by_path", "AND path = ?") if path else ("in_order", "")
        sql = f"""{_SELECT} INDEXED BY versions_{index}
            WHERE workspace = ? AND position <= ? AND position > ? {only}
            ORDER BY position LIMIT ?"""
        found: list[Version] = []
        for layer in reversed(self.layers):
            values = (*layer, after, *([path] if path else []), limit - len(found))
            found += map(Version._make, db.execute(sql, values))
        return found


def _used_above(db: Connection, workspace: int, path: str) -> Iterator[str]:
    """The folders of `path` that were ever a file's name, without a look-up for each of 500.

    Such a name is also a prefix of whatever sorts between it and `path`.
    """
    sql = """SELECT path FROM versions INDEXED BY versions_by_path
        WHERE workspace = ? AND path <= ? ORDER BY path DESC LIMIT 1"""
    end = path.rfind("/")
    while end > 0 and (nearest := scalar(db, sql, workspace, path[:end])) is not None:
        if nearest == path[:end]:
            yield nearest
        end = path.rfind("/", 0, end)
        while end > 0 and not nearest.startswith(path[:end]):
            end = path.rfind("/", 0, end)


def _layer_entries(
    db: Connection, layer: tuple[int, int], prefix: str, after: str, chunk: int
) -> Iterator[Version]:
    # Text compares as UTF-8, which never has the byte FF; and no path has the character U+0001.
    sql = f"""SELECT {COLUMNS} FROM versions f INDEXED BY versions_first
        CROSS JOIN versions v ON v.position = (
            SELECT max(position) FROM versions INDEXED BY versions_by_path
            WHERE workspace = ?1 AND path = f.path AND position <= ?2)
        WHERE f.workspace = ?1 AND f.is_first AND f.position <= ?2
            AND f.path >= ?3 AND f.path < ?4 || CAST(x'ff' AS TEXT)
        ORDER BY f.path LIMIT ?5"""
    start = max(prefix, f"{after}\x01")
    while True:
        found = list(map(Version._make, db.execute(sql, (*layer, start, prefix, chunk))))
        yield from found
        if len(found) < chunk:
            return
        start, chunk = f"{found[-1].path}\x01", min(chunk * 2, 2048)
