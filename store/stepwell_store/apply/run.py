"""A run while the writer changes it, and its moves between states."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from stepwell_store.apply.batch import Batch
from stepwell_store.db import documents
from stepwell_store.db.database import insert
from stepwell_store.db.documents import Owner
from stepwell_store.protocol import clock
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.events import EventType, RunFailed, StepRetried, ToolCalled
from stepwell_store.protocol.messages import Failure, step_id
from stepwell_store.protocol.resources import RunStatus
from stepwell_store.read.runs import run_not_found
from stepwell_store.read.snapshots import Snapshot

_LONGEST_WAIT = 100 * 365 * 86_400
_CURSOR = ("step", "attempt", "failures", "losses", "announced", "executing")
_SAVED = (*_CURSOR, "sequence", "position")
_SAVE = f"UPDATE runs SET {', '.join(f'{column} = ?' for column in _SAVED)} WHERE id = ?"
_saved_values = attrgetter(*_SAVED)


@dataclass(slots=True)
class RunRow:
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
    state: str | None
    queue: str
    claim: str | None
    step: int = 1
    attempt: int = 1
    failures: int = 0
    losses: int = 0
    announced: bool = False
    executing: bool = False
    sequence: int = 0
    position: int = 0

    @classmethod
    def find(cls, batch: Batch, condition: str, *values: object) -> "RunRow | None":
        found: list[Any] = batch.db.execute(f"{_SELECT} AND {condition}", values).fetchall()
        return cls(batch, *found[0]) if found else None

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

    def emit(self, kind: EventType, payload: Mapping[str, object] | None) -> int:
        self.sequence += 1
        self.position = self.batch.append_event(
            self.workspace, kind, payload, self.id, self.sequence
        )
        return self.position

    def append_message(self, message: JsonObject, step: int | None) -> None:
        """Add to the conversation, at the position of the event just emitted."""
        refs, body = documents.pack(self.batch.db, Owner.MESSAGE, self.position, message)
        insert(
            self.batch.db,
            "messages",
            position=self.position,
            workspace=self.workspace,
            run_name=self.name,
            step=step,
            created_at=self.batch.now,
            refs=refs,
            body=body,
        )

    def save(self) -> None:
        """Write the cursor. It is in no index, so a step that keeps its claim touches none."""
        self.batch.db.execute(_SAVE, (*_saved_values(self), self.id))

    def begin(self, tool_name: str | None, arguments: Json) -> None:
        if tool_name is not None and not self.announced:
            call = ToolCalled(stepId=self.step_id, toolName=tool_name, arguments=arguments)
            self.emit(EventType.TOOL_CALL, call)
        self.announced = self.executing = True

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
        ready_at = self.batch.steady + int(min(delay, _LONGEST_WAIT) * clock.SECOND)
        self.batch.db.execute(
            """UPDATE runs SET state = ?1, queue = ?2, ready_at = ?3, claim = NULL,
                turn_at = iif(?4, turn_at, ?3) WHERE id = ?5""",
            (self.state, queue, ready_at, keeps_turn, self.id),
        )
        self.batch.effects.backlog_changed = True

    def end(self, status: RunStatus, kind: EventType, payload: Mapping[str, object]) -> None:
        self._void_claim()
        self.emit(kind, payload)
        db, now = self.batch.db, self.batch.now
        db.execute(
            "UPDATE runs SET status = ?, ended_at = ?, state = NULL, claim = NULL WHERE id = ?",
            (status, now, self.id),
        )
        if self.thread_id is not None:
            db.execute(
                """UPDATE runs SET state = 'ready', ready_at = ? WHERE state = 'blocked' AND id = (
                    SELECT min(id) FROM runs INDEXED BY runs_unfinished
                    WHERE workspace = ? AND ended_at IS NULL)""",
                (self.batch.steady, self.workspace),
            )
            self.batch.effects.backlog_changed |= db.changes() > 0

    def fail(self, error: Failure) -> None:
        payload = RunFailed(error={**error.to_json(), "stepId": self.step_id})
        self.end(RunStatus.FAILED, EventType.RUN_FAILED, payload)

    def _void_claim(self) -> None:
        if self.claim is not None:
            self.batch.effects.claims[self.claim] = False
        self.claim, self.executing = None, False


_SELECT = f"""SELECT iif(w.is_thread, w.name, NULL), w.inherits,
        {", ".join(f"r.{column.name}" for column in fields(RunRow)[3:])}
    FROM runs r CROSS JOIN workspaces w ON w.id = r.workspace WHERE w.deleted_at IS NULL"""
