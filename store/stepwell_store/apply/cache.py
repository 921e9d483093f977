"""What the writer remembers of claimed runs, so that a step need read nothing."""

from collections import OrderedDict
from typing import Protocol

from stepwell_store.apply.known_paths import KnownPaths
from stepwell_store.protocol import limits

_MOST_BYTES = 32 * limits.MIB
_RUN_BYTES = 1500


class Run(Protocol):
    """What the cache needs of a `RunRow`."""

    id: int
    name: str
    workspace: int
    inherits: str | None
    claim: str | None
    paths: KnownPaths | None


class RunCache:
    """Claimed runs. Any may be dropped once it is written, and is then read again."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, tuple[Run, int]] = OrderedDict()
        self._names: dict[int, str] = {}
        self._by_workspace: dict[int, int] = {}
        """A workspace has one claimed run at most."""
        self._size = 0
        self.used: set[int] = set()
        """The runs that have been given out or taken in since this was last emptied."""
        self.era = 0
        """Paths that were known in an earlier one may be out of date."""

    def get(self, name: str) -> Run | None:
        if (found := self._runs.get(name)) is None:
            return None
        self.used.add(found[0].id)
        return found[0]

    def update(self, run: Run) -> None:
        """Keep the run for as long as it has a claim."""
        self.forget(run.id)
        if run.claim is not None:
            self.forget_in(run.workspace)
            size = _RUN_BYTES + len(run.inherits or "") + (run.paths.size if run.paths else 0)
            self._runs[run.name] = run, size
            self._names[run.id] = run.name
            self._by_workspace[run.workspace] = run.id
            self._size += size
            self.used.add(run.id)

    def forget(self, run: int) -> None:
        if (name := self._names.pop(run, None)) is not None:
            kept, size = self._runs.pop(name)
            del self._by_workspace[kept.workspace]
            self._size -= size

    def forget_in(self, workspace: int) -> None:
        if (run := self._by_workspace.get(workspace)) is not None:
            self.forget(run)

    def forget_paths(self) -> None:
        self.era += 1

    def trim(self) -> None:
        """Drop the runs that have stood still longest."""
        self.used.clear()
        while self._size > _MOST_BYTES:
            self.forget(next(iter(self._runs.values()))[0].id)

    def clear(self) -> None:
        self._runs.clear()
        self._names.clear()
        self._by_workspace.clear()
        self._size = 0
