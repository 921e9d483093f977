"""The paths of a claimed run's workspace, as far as the writer knows them without reading."""

from bisect import bisect_left, insort
from itertools import islice
from typing import NamedTuple, Self

from stepwell_store.db.database import Connection
from stepwell_store.files import rules
from stepwell_store.read.snapshots import Snapshot, Version

_SMALL_WORKSPACE = 64
_PATH_BYTES = 250


class Latest(NamedTuple):
    """A path's last version. The default stands for a path that has never had one."""

    version: int = 0
    exists: bool = False
    is_own: bool = False
    """False if it is inherited."""
    executable: bool = False


_UNUSED = Latest()


class KnownPaths:
    """Every path of a small workspace; of a large one, those that the run has changed.

    What is known here outranks the database, which may not have the batch's versions yet.
    """

    def __init__(self, snapshot: Snapshot, file_count: int, every: list[Version] | None) -> None:
        self.file_count = file_count
        self.size = 0
        """Roughly, in bytes of memory."""
        self._snapshot = snapshot
        self._is_complete = every is not None
        self._latest: dict[str, Latest] = {}
        self._files: list[str] = []
        """The `_key` of each that exists, in order."""
        for version in every or ():
            self.set(version.path, self._summary(version))

    @classmethod
    def read(cls, db: Connection, snapshot: Snapshot) -> tuple[Self, list[Version] | None]:
        """Also gives the last version of every path, if they are few."""
        file_count, every = snapshot.file_count(db), None
        if file_count <= _SMALL_WORKSPACE:
            found = list(islice(snapshot.entries(db), _SMALL_WORKSPACE + 1))
            every = found if len(found) <= _SMALL_WORKSPACE else None
        return cls(snapshot, file_count, every), every

    def latest(self, db: Connection, path: str) -> Latest:
        if known := self._latest.get(path):
            return known
        stored = None if self._is_complete else self._snapshot.latest(db, path)
        return self._summary(stored) if stored else _UNUSED

    def set(self, path: str, latest: Latest) -> None:
        old = self._latest.get(path)
        self._latest[path] = latest
        if old is None:
            self.size += _PATH_BYTES + len(path) * (2 if path.isascii() else 8)
        existed = old is not None and old.exists
        if latest.exists and not existed:
            insort(self._files, _key(path))
        elif existed and not latest.exists:
            del self._files[bisect_left(self._files, _key(path))]

    def check_free(self, db: Connection, path: str) -> None:
        """Refuses a new file that would lie under a file, or take a folder's name."""
        key, files = _key(path), self._files
        at = bisect_left(files, key)
        if at and key.startswith(files[at - 1]):
            raise rules.is_under_a_file(path, path[: len(files[at - 1]) - 1])
        if at < len(files) and files[at].startswith(key):
            raise rules.is_a_folder(path)
        if self._is_complete:
            return
        for version in self._snapshot.above(db, path):
            if self._is_unknown_file(version):
                raise rules.is_under_a_file(path, version.path)
        if self._snapshot.count_under(db, path, 1) and any(
            map(self._is_unknown_file, self._snapshot.entries(db, f"{path}/"))
        ):
            raise rules.is_a_folder(path)

    def _is_unknown_file(self, version: Version) -> bool:
        return not version.deleted and version.path not in self._latest

    def _summary(self, version: Version) -> Latest:
        is_own = version.workspace == self._snapshot.layers[0][0]
        return Latest(version.version, not version.deleted, is_own, bool(version.executable))


def _key(path: str) -> str:
    """No file's key starts with another's, so one that would is next to it in their order."""
    return f"{path}/"
