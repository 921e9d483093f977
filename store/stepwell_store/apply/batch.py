"""One transaction of the writer: its positions, its clock, and what it leaves to do afterwards."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import apsw

from stepwell_store.apply.cache import RunCache
from stepwell_store.apply.timekeeper import Timekeeper, next_date
from stepwell_store.db import documents
from stepwell_store.db.buffer import Buffer, Insert
from stepwell_store.db.database import Connection, Cursor, unwatched
from stepwell_store.db.documents import Document, Owner
from stepwell_store.protocol import limits
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.messages import Answer

_REQUEST_FAULTS = (apsw.ConstraintError, apsw.TooBigError, apsw.MismatchError)
_EVENTS = Insert("events", "position workspace run sequence type created_at refs payload tenant")


@dataclass(frozen=True)
class Policy:
    """The project's settings that the writer enforces."""

    lease_seconds: float
    max_write_bytes: int
    approval_seconds: float | None = None
    max_file_bytes: int = limits.FILE_BYTES
    max_running: int | None = None
    idle_seconds: float | None = None
    storage_url: str | None = None
    storage_grace_seconds: float = 0


class Charge(NamedTuple):
    """One request to a model. Its tokens are in the order of `TokenUsage`."""

    model: str
    tokens: tuple[int, ...]


class RunEnd(NamedTuple):
    run_id: str
    sequence: int
    at: int
    status: str
    code: str | None


@dataclass
class Effects:
    """What the writer acts on once the batch is on disk."""

    claims: dict[str, bool] = field(default_factory=dict)
    """For each token that was granted or voided, whether it is live after the last of those."""
    claimed_queues: list[str] = field(default_factory=list)
    backlog_changed: bool = False
    timers_changed: bool = False
    needs_sweep: bool = False
    deleted_files: bool = False
    ended_runs: bool = False
    charges: list[Charge] = field(default_factory=list)
    compactions: int = 0
    ends: list[RunEnd] = field(default_factory=list)

    def add(self, other: "Effects") -> None:
        self.claims |= other.claims
        self.claimed_queues += other.claimed_queues
        self.backlog_changed |= other.backlog_changed
        self.timers_changed |= other.timers_changed
        self.needs_sweep |= other.needs_sweep
        self.deleted_files |= other.deleted_files
        self.ended_runs |= other.ended_runs
        self.charges += other.charges
        self.ends += other.ends
        self.compactions += other.compactions


class Batch:
    """Changes wait in `rows`, and claimed runs are remembered in `runs` from batch to batch.

    Plain SQL on `db` need know of neither. While the batch is entered, the connection writes what
    waits before each statement, and drops from memory what a statement changes.
    """

    def __init__(
        self,
        db: Connection,
        policy: Policy,
        runs: RunCache,
        position: int,
        now: int,
        time: Timekeeper,
    ) -> None:
        self.db = db
        self.stale_db = unwatched(db)
        """Lacks what waits in `rows`. It is for frequent reads that none of that can affect."""
        self.policy = policy
        self.runs = runs
        self.position = position
        self.now = now
        """The date that events and rows get."""
        self._time = time
        self.steady = time.steady()
        """The time that waits count from."""
        self.effects = Effects()
        self.rows = Buffer(db)
        self.rotations: dict[str, object] = {}
        """For each queue, the ready runs that this batch has not yet taken. A flush ends them."""
        self.taken: Counter[str] = Counter()
        """How many of each tenant's runs have been claimed since the last flush."""
        self.round: int | None = None
        """The column of `store`, once it has been read."""
        self.has_moved_runs = False
        """Whether `rows` changes which runs are ready or blocked, beyond what was claimed."""
        self.changed_runs: set[int] = set()
        """Those whose rows plain SQL has changed."""

    def __enter__(self) -> Self:
        self.db.cursor_factory = self._cursor
        self.db.set_update_hook(self._on_change)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.db.cursor_factory = Cursor
        self.db.set_update_hook(None)
        if failure is None:
            self.rows.flush()

    def _cursor(self, db: Connection) -> Cursor:
        self.flush()
        return Cursor(db)

    def _on_change(self, action: int, _schema: str, table: str, row: int) -> None:
        if table == "versions":
            self.runs.forget_paths()
        elif action == apsw.SQLITE_INSERT:
            return
        elif table == "runs":
            self.changed_runs.add(row)
            self.runs.forget(row)
        elif table == "workspaces":
            self.runs.forget_in(row)

    def flush(self) -> None:
        self.rotations.clear()
        if self.rows:
            self.db.set_update_hook(None)
            try:
                self.rows.flush()
            finally:
                self.db.set_update_hook(self._on_change)
            self.has_moved_runs = False
            self.taken.clear()

    def attempt(self, action: Callable[[], Answer], *, isolated: bool) -> Answer | Exception:
        """Undoes an action that fails, and gives its error. Each `RunRow` must then be found again.

        Only a savepoint, which `isolated` asks for, can undo what has reached the database.
        Without one, such an error is raised, as any fault of the disk is.
        """
        self.flush()
        db, position, effects = self.db, self.position, self.effects
        self.effects, changes = Effects(), db.total_changes()
        self.runs.used.clear()
        if isolated:
            db.execute("SAVEPOINT one")
        try:
            answer = action()
            if isolated:
                db.execute("RELEASE one")
        except Exception as error:
            if not is_of_a_request(error) or not (isolated or db.total_changes() == changes):
                raise
            self.position, self.effects = position, effects
            self.rows.clear()
            self.rotations.clear()
            for run in self.runs.used:
                self.runs.forget(run)
            if isolated:
                db.execute("ROLLBACK TO one; RELEASE one")
            return error
        effects.add(self.effects)
        self.effects = effects
        return answer

    def tick(self) -> None:
        self.now = next_date(self.stale_db, self.now, self._time.date())

    def append_event(
        self,
        workspace: int,
        kind: EventType,
        payload: Document | Mapping[str, object] | None,
        run: int | None = None,
        sequence: int | None = None,
        tenant: str = "",
    ) -> int:
        """Gives its position. A file's event has no payload, since it has a row in `versions`."""
        position = self.position = self.position + 1
        refs, text = False, None
        if payload is not None:
            document = payload if isinstance(payload, Document) else documents.prepare(payload)
            refs, text = documents.pack(self.rows, Owner.EVENT, position, document)
        self.rows.add(
            _EVENTS, position, workspace, run, sequence, kind, self.now, refs, text, tenant
        )
        return position


def is_of_a_request(error: BaseException) -> bool:
    """False for a fault of the disk, and for a signal."""
    if isinstance(error, apsw.Error):
        return isinstance(error, _REQUEST_FAULTS)
    return isinstance(error, Exception)
