"""Accepting runs and threads."""

from collections.abc import Iterator
from itertools import count

from stepwell_store.apply import checkpoints
from stepwell_store.apply.batch import Batch
from stepwell_store.db import documents
from stepwell_store.db.buffer import Insert
from stepwell_store.db.database import Connection, insert, one
from stepwell_store.db.documents import Owner
from stepwell_store.db.terms import terms_of
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.events import EventType, Forked
from stepwell_store.protocol.messages import DEFAULT_QUEUE, PRIORITIES, CreateThread, Submission
from stepwell_store.protocol.resources import RunStatus
from stepwell_store.read import changes, runs, threads, workspaces

SCRIPT_PAGE_BYTES = 256 * limits.KIB
_SCRIPT_PAGE_STEPS = 64

_PRIVATE_WORKSPACES = Insert("workspaces", "id name is_thread created_at")
_RUNS = Insert(
    "runs",
    """id name workspace length priority status state queue created_at ready_at turn_at
    sequence position""",
)
_REQUESTS = Insert("requests", "run idempotency_key fingerprint metadata refs body")
_RUN_TERMS = Insert("run_terms", "term run")
_SCRIPTS = Insert("scripts", "id run first size refs body")


def create_thread(batch: Batch, command: CreateThread) -> JsonObject:
    name = command.thread_id
    if one(batch.db, "SELECT 1 FROM workspaces WHERE is_thread AND name = ?", name):
        raise StepwellError(
            Code.THREAD_EXISTS, f"The thread ID {quoted(name)} has been used. Choose another."
        )
    text = _text(command.metadata)
    workspace = insert(
        batch.db, "workspaces", name=name, is_thread=True, created_at=batch.now, metadata=text
    )
    for term in terms_of(command.metadata):
        insert(batch.db, "thread_terms", term=term, workspace=workspace)
    if command.fork_from is not None:
        _inherit(batch, workspace, command.fork_from)
    return threads.get(batch.db, name)


def _inherit(batch: Batch, fork: int, run_id: str) -> None:
    """A fork copies no versions: it reads its ancestors' versions up to a fixed position."""
    db = batch.db
    if not runs.head(db, run_id).ended:
        raise StepwellError(
            Code.RUN_UNFINISHED,
            "A fork starts from a run that has ended. Wait for it, or cancel it.",
        )
    layers = workspaces.of_run(db, run_id).snapshot.layers
    inherits = codec.dumps(checkpoints.for_fork(db, layers)).decode()
    db.execute("UPDATE workspaces SET inherits = ? WHERE id = ?", (inherits, fork))
    db.execute(
        """INSERT INTO inheritances SELECT ?1, ancestor, through FROM inheritances WHERE fork = ?2
        UNION ALL VALUES (?1, ?2, ?3)""",
        (fork, *layers[0]),
    )
    batch.append_event(fork, EventType.WORKSPACE_FORKED, Forked(forkFrom=run_id))


def submit(batch: Batch, submissions: list[Submission]) -> list[tuple[str, str | None]]:
    """Each run's ID, and its time of creation unless an earlier request made it."""
    intake = _Intake(batch)
    accepted = [intake.accept(submission) for submission in submissions]
    batch.flush()  # Claims and endings look for runs without a flush of their own.
    return accepted


class _Intake:
    """Adds runs without writing them one by one, so it numbers their rows itself."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        last = one(
            batch.db,
            """SELECT (SELECT max(id) FROM workspaces), (SELECT max(id) FROM runs),
                (SELECT max(id) FROM scripts)""",
        )
        self._workspace_ids, self._run_ids, self._page_ids = (count((n or 0) + 1) for n in last)
        self._keys: set[str] = set()
        self._threads: dict[str, int] = {}

    def accept(self, submission: Submission) -> tuple[str, str | None]:
        batch, rows, key = self._batch, self._batch.rows, submission.idempotency_key
        if key is not None:
            db = batch.db if key in self._keys else batch.stale_db
            if earlier := _earlier_run(db, key, submission.fingerprint):
                return earlier, None
            self._keys.add(key)
        batch.tick()
        script, metadata = submission.script, submission.metadata
        body = {k: v for k, v in submission.request.items() if k not in ("script", "metadata")}
        _check_claimable(script, submission.message)
        run = self._queue_run(submission, None if script is None else len(script))
        _check_restores(batch, submission.run_id, script or [])
        refs, text = documents.pack(rows, Owner.REQUEST, run, documents.prepare(body))
        rows.add(_REQUESTS, run, key, submission.fingerprint, _text(metadata), refs, text)
        for term in terms_of(metadata):
            rows.add(_RUN_TERMS, term, run)
        for first, size, steps in _pages(script or []):
            page = next(self._page_ids)
            refs, text = documents.pack(rows, Owner.SCRIPT, page, documents.prepare(steps))
            rows.add(_SCRIPTS, page, run, first, size, refs, text)
        return submission.run_id, clock.iso(batch.now)

    def _queue_run(self, submission: Submission, length: int | None) -> int:
        batch, run = self._batch, next(self._run_ids)
        workspace, state = self._place(submission)
        priority = PRIORITIES.index(submission.priority)
        position = batch.append_event(workspace, EventType.RUN_QUEUED, {}, run, sequence=1)
        batch.rows.add(
            _RUNS,
            *(run, submission.run_id, workspace, length, priority, RunStatus.QUEUED, state),
            *(DEFAULT_QUEUE, batch.now, batch.steady, batch.steady, 1, position),
        )
        batch.effects.backlog_changed |= state == "ready"
        return run

    def _place(self, submission: Submission) -> tuple[int, str]:
        """The run's workspace, and its first state."""
        batch, thread_id = self._batch, submission.thread_id
        if thread_id is None:
            workspace = next(self._workspace_ids)
            batch.rows.add(_PRIVATE_WORKSPACES, workspace, submission.run_id, False, batch.now)
            return workspace, "ready"
        if thread_id in self._threads:
            return self._threads[thread_id], "blocked"
        workspace = self._threads[thread_id] = threads.workspace_of(batch.stale_db, thread_id)
        return workspace, "blocked" if runs.first_unfinished(batch.stale_db, workspace) else "ready"


def _check_claimable(script: object, message: object) -> None:
    """A run that no worker could take would hold up its queue for good."""
    has_steps = isinstance(script, list) and all(isinstance(step, dict) for step in script)
    if not (has_steps or (script is None and isinstance(message, str))):
        raise StepwellError(Code.REQUEST_INVALID, "A run needs a `script` of steps or a `message`.")


def _check_restores(batch: Batch, run_id: str, script: list[JsonObject]) -> None:
    for step in script:
        if step.get("type") == "artifact.restore":
            snapshot = workspaces.of_run(batch.db, run_id).snapshot
            changes.span_of(batch.db, snapshot, step.get("runId") or step["beforeRunId"])


def _earlier_run(db: Connection, key: str, fingerprint: str | None) -> str | None:
    row = one(
        db,
        """SELECT r.name, fingerprint, r.id, deleted_at FROM requests
        JOIN runs r ON r.id = requests.run JOIN workspaces w ON w.id = r.workspace
        WHERE idempotency_key = ?""",
        key,
    )
    if row and row.deleted_at:  # Deleted, though not yet swept: its key is free.
        db.execute("UPDATE requests SET idempotency_key = NULL WHERE run = ?", (row.id,))
        return None
    if row and row.fingerprint != fingerprint:
        raise StepwellError(
            Code.REQUEST_IDEMPOTENCY_CONFLICT,
            f"The idempotency key {quoted(key)} was used for a different "
            "request. Repeat that request exactly, or use a new key.",
        )
    return row.name if row else None


def _text(metadata: JsonObject | None) -> str | None:
    return None if metadata is None else documents.readable_json(metadata).decode()


def _pages(script: list[JsonObject]) -> Iterator[tuple[int, int, list[JsonObject]]]:
    """Each page's first step number, size and steps. Only a page of one step is ever large."""
    start = size = 0
    for index, step in enumerate(script):
        weight = len(codec.dumps(step))
        if index - start == _SCRIPT_PAGE_STEPS or (size and size + weight > SCRIPT_PAGE_BYTES):
            yield start + 1, size, script[start:index]
            start, size = index, 0
        size += weight
    if script:
        yield start + 1, size, script[start:]
