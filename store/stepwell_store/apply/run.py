"""A run while the writer changes it, and its moves between states."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, cast

from stepwell_store.apply import gates
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.known_paths import KnownPaths
from stepwell_store.db import documents
from stepwell_store.db.buffer import Insert, Row, Update
from stepwell_store.db.database import one, scalar
from stepwell_store.db.documents import Document, Owner
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.events import EventType, StepRetried, ToolCalled
from stepwell_store.protocol.messages import Failure, Mark, step_id
from stepwell_store.protocol.resources import RunStatus
from stepwell_store.read import backlog
from stepwell_store.read.runs import run_not_found
from stepwell_store.read.snapshots import Snapshot

_MESSAGES = Insert(
    "messages", "position workspace run_name step created_at refs body is_compaction"
)
_STEPS = Insert("steps", "run number attempt claim")
_JOURNAL = Insert(
    "steps", "run number attempt claim name arguments ordinal ended_at position ending"
)

# The cursor is in no index, so a step that keeps its claim touches none.
_CURSOR = "id step attempt failures losses announced executing sequence position has_ties"
_SCHEDULE = "id status started_at ended_at state queue ready_at turn_at claim waiting gate deadline"
_SAVE_CURSOR, _cursor_of = Update("runs", _CURSOR), attrgetter(*_CURSOR.split())
_SAVE_SCHEDULE, _schedule_of = Update("runs", _SCHEDULE), attrgetter(*_SCHEDULE.split())
_STATE = _SCHEDULE.split().index("state")
_SAVED = f"{_CURSOR} {_SCHEDULE}".split()
_STORED = f"SELECT {', '.join(_SAVED)} FROM runs WHERE id = ?"


@dataclass(slots=True)
class RunRow:
    """Its methods change it in memory, and `save` hands those changes to the batch."""

    batch: Batch
    thread_id: str | None
    inherits: str | None
    # The columns of `runs`.
    id: int
    name: str
    workspace: int
    length: int | None
    status: str
    started_at: int | None
    ended_at: int | None
    state: str | None
    queue: str
    ready_at: int
    turn_at: int
    claim: str | None
    waiting: str | None
    workflow: str | None
    parent: int
    parent_step: int
    root: int
    depth: int
    has_ties: bool
    tenant: str
    gate: str
    timeout: int | None
    deadline: int | None
    step: int = 1
    attempt: int = 1
    failures: int = 0
    losses: int = 0
    announced: bool = False
    executing: bool = False
    sequence: int = 0
    position: int = 0
    # What is not stored.
    paths: KnownPaths | None = field(default=None, init=False)
    paths_era: int = field(default=0, init=False)
    _saved_cursor: Row = field(init=False)
    _saved_schedule: Row = field(init=False)

    def __post_init__(self) -> None:
        self._saved_cursor, self._saved_schedule = _cursor_of(self), _schedule_of(self)

    @classmethod
    def find(cls, batch: Batch, condition: str, *values: object) -> "RunRow | None":
        found: list[Any] = batch.db.execute(f"{_SELECT} AND {condition}", values).fetchall()
        if not found:
            return None
        run = cls(batch, *found[0])
        return cls.remembered(batch, run.name) or run

    @staticmethod
    def remembered(batch: Batch, run_id: str) -> "RunRow | None":
        if run := cast("RunRow | None", batch.runs.get(run_id)):
            run.batch = batch
        return run

    @classmethod
    def in_line(
        cls, batch: Batch, line: backlog.Line, after: tuple[int, int] | None
    ) -> "RunRow | None":
        """The first, or the first behind a `turn_at` and an ID. SQLite seeks by one at a time."""

        def first(condition: str, *values: int) -> Any:
            sql = f"{_SELECT} AND {backlog.IN_LINE} {condition} {backlog.ORDER} LIMIT 1"
            return one(batch.stale_db, sql, *line.key, *values)

        if after is None:
            row = first("")
        else:
            row = first("AND turn_at = ? AND r.id > ?", *after) or first(
                "AND turn_at > ?", after[0]
            )
        return None if row is None else cls(batch, *row)

    @classmethod
    def named(cls, batch: Batch, run_id: str) -> "RunRow":
        run = cls.find(batch, "r.name = ?", run_id)
        if run is None:
            raise run_not_found(run_id)
        return run

    @property
    def step_id(self) -> str:
        return step_id(self.name, self.step)

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot.of(self.workspace, self.inherits)

    def emit(self, kind: EventType, payload: Document | Mapping[str, object] | None) -> int:
        self.sequence += 1
        self.position = self.batch.append_event(
            self.workspace, kind, payload, self.id, self.sequence, self.tenant
        )
        return self.position

    def append_message(
        self, message: Document, step: int | None, is_compaction: bool = False
    ) -> None:
        """Add to the conversation, at the position of the event just emitted."""
        rows, now = self.batch.rows, self.batch.now
        refs, body = documents.pack(rows, Owner.MESSAGE, self.position, message)
        place = self.position, self.workspace, self.name, step
        rows.add(_MESSAGES, *place, now, refs, body, is_compaction)

    def know(self, paths: KnownPaths) -> KnownPaths:
        self.paths, self.paths_era = paths, self.batch.runs.era
        return paths

    def known_paths(self) -> KnownPaths:
        if self.paths is None or self.paths_era != self.batch.runs.era:
            return self.know(KnownPaths.read(self.batch.db, self.snapshot)[0])
        return self.paths

    def save(self) -> None:
        batch = self.batch
        if self.id in batch.changed_runs:
            self._catch_up()
        self._saved_cursor, schedule = _cursor_of(self), _schedule_of(self)
        batch.rows.update(_SAVE_CURSOR, self._saved_cursor)
        if schedule != self._saved_schedule:
            batch.rows.update(_SAVE_SCHEDULE, schedule)
            if self.state != "claimed" or self.queue not in batch.rotations:
                states = self.state, self._saved_schedule[_STATE]
                batch.has_moved_runs |= "ready" in states or "blocked" in states
            if self.state == "claimed" != self._saved_schedule[_STATE]:
                batch.taken[self.tenant] += 1
            self._saved_schedule = schedule
        batch.runs.update(self)

    def _catch_up(self) -> None:
        """Take what plain SQL has put in the columns that this object has left alone."""
        stored = one(self.batch.db, _STORED, self.id)
        if stored is None:
            return
        before = self._saved_cursor + self._saved_schedule
        for column, old, new in zip(_SAVED, before, stored, strict=True):
            if getattr(self, column) == old:
                setattr(self, column, new)
        self._saved_schedule = stored[len(self._saved_cursor) :]

    def take(self, token: str) -> None:
        batch = self.batch
        if self.gate:
            gates.reserve(batch, self.gate, token)
        self.state, self.claim, self.status = "claimed", token, RunStatus.RUNNING
        if self.timeout is not None and self.deadline is None:
            self.deadline = batch.steady + self.timeout
            batch.effects.backlog_changed = True
        if self.started_at is None:
            self.started_at = self.batch.now
            self.emit(EventType.RUN_STARTED, {})

    def begin(self, tool_name: str | None, arguments: Json) -> None:
        if tool_name is not None and not self.announced:
            call = ToolCalled(stepId=self.step_id, toolName=tool_name, arguments=arguments)
            self.emit(EventType.TOOL_CALL, call)
        self.announced = self.executing = True

    def settle(self, mark: Mark | None, ending: JsonObject | int, ordinal: int = 0) -> None:
        """Move on from the current step. A workflow's has a mark, and an ending or its position."""
        self.leave_gate()
        step = self.id, self.step, self.attempt, self.claim
        if mark is None:
            self.batch.rows.add(_STEPS, *step)
        else:
            kept = (
                (ending, None) if isinstance(ending, int) else (None, codec.dumps(ending).decode())
            )
            self.batch.rows.add(_JOURNAL, *step, mark.name, mark.arguments, ordinal, mark.at, *kept)
        self.start_over(self.step + 1, 1)

    def leave_gate(self) -> None:
        if self.gate and self.claim:
            gates.release(self.batch, self.claim)
        self.gate = ""

    def start_over(self, step: int, attempt: int) -> None:
        self.step, self.attempt = step, attempt
        self.failures = self.losses = 0
        self.announced = self.executing = False

    def record_failed_attempt(self, error: Failure) -> None:
        payload = StepRetried(stepId=self.step_id, attempt=self.attempt, error=error.to_json())
        self.emit(EventType.STEP_RETRIED, payload)
        self.attempt += 1

    def release(self, queue: str, delay: float = 0, *, keeps_turn: bool = True) -> None:
        """Put the run back in the backlog, with no claim.

        One that asked to go again queues behind all that are ready before it, or enough such runs
        would keep any other from starting.
        """
        self._void_claim()
        self.state, self.queue = "sleeping" if delay else "ready", queue
        self.waiting = None
        self.ready_at = self.batch.steady + clock.span(delay)
        if not keeps_turn:
            self.turn_at = self.ready_at
        self.batch.effects.backlog_changed = True

    def end(self, status: RunStatus, kind: EventType, payload: Mapping[str, object]) -> None:
        """For `endings`, which sees to all else that an end means."""
        self._void_claim()
        self.emit(kind, payload)
        self.status, self.ended_at, self.state = status, self.batch.now, None
        self.gate, self.deadline = "", None
        self.batch.effects.ended_runs = True
        db = self.batch.db
        recent = db if self.batch.has_moved_runs else self.batch.stale_db
        if self.thread_id is not None and scalar(recent, _BLOCKED, self.workspace):
            self.save()
            db.execute(
                """UPDATE runs SET state = 'ready', ready_at = ? WHERE state = 'blocked' AND id = (
                    SELECT min(id) FROM runs INDEXED BY runs_unfinished
                    WHERE workspace = ? AND ended_at IS NULL)""",
                (self.batch.steady, self.workspace),
            )
            self.batch.effects.backlog_changed |= db.changes() > 0

    def _void_claim(self) -> None:
        if self.claim is not None:
            batch = self.batch
            batch.effects.claims[self.claim] = False
            batch.effects.backlog_changed |= bool(self.tenant and batch.policy.max_running)
            if self.gate:
                gates.release(batch, self.claim)
        self.claim, self.executing = None, False


_SELECT = f"""SELECT iif(w.is_thread, w.name, NULL), w.inherits,
        {", ".join(f"r.{column.name}" for column in fields(RunRow)[3:] if column.init)}
    FROM runs r CROSS JOIN workspaces w ON w.id = r.workspace WHERE w.deleted_at IS NULL"""
_BLOCKED = """SELECT 1 FROM runs INDEXED BY runs_unfinished
    WHERE workspace = ? AND ended_at IS NULL AND state = 'blocked' LIMIT 1"""
