"""Accepting runs and threads."""

from collections.abc import Iterator

from stepwell_store.apply.batch import Batch
from stepwell_store.db import documents
from stepwell_store.db.database import insert, one, scalar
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


def create_thread(batch: Batch, command: CreateThread) -> JsonObject:
    name = command.thread_id
    if one(batch.db, "SELECT 1 FROM workspaces WHERE is_thread AND name = ?", name):
        raise StepwellError(
            Code.THREAD_EXISTS, f"The thread ID {quoted(name)} has been used. Choose another."
        )
    workspace = _create_workspace(batch, name, True, command.metadata)
    for term in terms_of(command.metadata):
        insert(batch.db, "thread_terms", term=term, workspace=workspace)
    if command.fork_from is not None:
        _inherit(batch, workspace, command.fork_from)
    return threads.get(batch.db, name)


def _inherit(batch: Batch, fork: int, run_id: str) -> None:
    """A fork copies nothing: it reads its ancestors' versions up to a fixed position."""
    db = batch.db
    if not runs.head(db, run_id).ended:
        raise StepwellError(
            Code.RUN_UNFINISHED,
            "A fork starts from a run that has ended. Wait for it, or cancel it.",
        )
    layers = workspaces.of_run(db, run_id).snapshot.layers
    db.execute(
        "UPDATE workspaces SET inherits = ? WHERE id = ?", (codec.dumps(layers).decode(), fork)
    )
    for ancestor, through in layers:
        insert(db, "inheritances", fork=fork, ancestor=ancestor, through=through)
    batch.append_event(fork, EventType.WORKSPACE_FORKED, Forked(forkFrom=run_id))


def submit(batch: Batch, submission: Submission) -> tuple[str, str | None]:
    """The run's ID, and its time of creation unless an earlier request made it."""
    if earlier := _earlier_run(batch, submission):
        return earlier, None
    batch.tick()
    db, script, metadata = batch.db, submission.script, submission.metadata
    body = {k: v for k, v in submission.request.items() if k not in ("script", "metadata")}
    _check_claimable(script, submission.message)
    run = _queue_run(batch, submission, None if script is None else len(script))
    _check_restores(batch, submission.run_id, script or [])
    refs, text = documents.pack(db, Owner.REQUEST, run, body)
    insert(
        db,
        "requests",
        run=run,
        idempotency_key=submission.idempotency_key,
        fingerprint=submission.fingerprint,
        metadata=_text(metadata),
        refs=refs,
        body=text,
    )
    for term in terms_of(metadata):
        insert(db, "run_terms", term=term, run=run)
    for first, size, steps in _pages(script or []):
        page = scalar(db, "SELECT coalesce(max(id), 0) + 1 FROM scripts")
        refs, text = documents.pack(db, Owner.SCRIPT, page, steps)
        insert(db, "scripts", id=page, run=run, first=first, size=size, refs=refs, body=text)
    return submission.run_id, clock.iso(batch.now)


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


def _earlier_run(batch: Batch, submission: Submission) -> str | None:
    if submission.idempotency_key is None:
        return None
    row = one(
        batch.db,
        """SELECT r.name, fingerprint, r.id, deleted_at FROM requests
        JOIN runs r ON r.id = requests.run JOIN workspaces w ON w.id = r.workspace
        WHERE idempotency_key = ?""",
        submission.idempotency_key,
    )
    if row and row.deleted_at:  # Deleted, though not yet swept: its key is free.
        batch.db.execute("UPDATE requests SET idempotency_key = NULL WHERE run = ?", (row.id,))
        return None
    if row and row.fingerprint != submission.fingerprint:
        raise StepwellError(
            Code.REQUEST_IDEMPOTENCY_CONFLICT,
            f"The idempotency key {quoted(submission.idempotency_key)} was used for a different "
            "request. Repeat that request exactly, or use a new key.",
        )
    return row.name if row else None


def _queue_run(batch: Batch, submission: Submission, length: int | None) -> int:
    db, state = batch.db, "ready"
    if (thread_id := submission.thread_id) is None:
        workspace = _create_workspace(batch, submission.run_id, False, None)
    else:
        workspace = threads.workspace_of(db, thread_id)
        if runs.first_unfinished(db, workspace):
            state = "blocked"
    run = insert(
        db,
        "runs",
        name=submission.run_id,
        workspace=workspace,
        length=length,
        priority=PRIORITIES.index(submission.priority),
        status=RunStatus.QUEUED,
        state=state,
        queue=DEFAULT_QUEUE,
        created_at=batch.now,
        ready_at=batch.steady,
        turn_at=batch.steady,
        sequence=1,
        position=batch.position + 1,
    )
    batch.append_event(workspace, EventType.RUN_QUEUED, {}, run, sequence=1)
    batch.effects.backlog_changed |= state == "ready"
    return run


def _create_workspace(batch: Batch, name: str, is_thread: bool, metadata: JsonObject | None) -> int:
    db, now, text = batch.db, batch.now, _text(metadata)
    return insert(db, "workspaces", name=name, is_thread=is_thread, created_at=now, metadata=text)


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
