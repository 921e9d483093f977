"""Accepting runs and threads."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from stepwell_store.apply import checkpoints, uploads
from stepwell_store.apply.batch import Batch
from stepwell_store.db import documents
from stepwell_store.db.buffer import Insert
from stepwell_store.db.database import Connection, insert, one, scalar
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

_PRIVATE_WORKSPACES = Insert("workspaces", "id name is_thread created_at inherits tenant")
_RUNS = Insert(
    "runs",
    """id name length workflow timeout schedule status created_at ready_at turn_at sequence position
    workspace state priority queue parent parent_step root depth tenant""",
)
_REQUESTS = Insert("requests", "run idempotency_key fingerprint metadata refs body traceparent")
_RUN_TERMS = Insert("run_terms", "term run")
_SCRIPTS = Insert("scripts", "id run first size refs body")


def create_thread(batch: Batch, command: CreateThread) -> JsonObject:
    name = command.thread_id
    if one(batch.db, "SELECT 1 FROM workspaces WHERE is_thread AND name = ?", name):
        raise StepwellError(
            Code.THREAD_EXISTS, f"The thread ID {quoted(name)} has been used. Choose another."
        )
    text, tenant = _text(command.metadata), command.tenant or ""
    if command.fork_from is not None:
        sql = "SELECT tenant FROM runs WHERE id = ?"
        if inherited := scalar(batch.db, sql, runs.head(batch.db, command.fork_from).id):
            tenant = _agreed(command.tenant, inherited, "A fork belongs to the tenant of its run")
    check_staying(batch, tenant)
    workspace = insert(
        batch.db,
        "workspaces",
        name=name,
        is_thread=True,
        created_at=batch.now,
        metadata=text,
        tenant=tenant,
    )
    for term in terms_of(command.metadata):
        insert(batch.db, "thread_terms", term=term, workspace=workspace)
    if command.fork_from is not None:
        _inherit(batch, workspace, command.fork_from, tenant)
    return threads.get(batch.db, name)


def _inherit(batch: Batch, fork: int, run_id: str, tenant: str) -> None:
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
    batch.append_event(fork, EventType.WORKSPACE_FORKED, Forked(forkFrom=run_id), tenant=tenant)


def _agreed(given: str | None, inherited: str, rule: str) -> str:
    if given not in (None, inherited):
        has = f"that is {quoted(inherited)}" if inherited else "that has none"
        message = f"{rule}, and {has}, not {quoted(given or '')}. Leave `tenant` out."
        raise StepwellError(Code.REQUEST_INVALID, message)
    return inherited


def check_staying(batch: Batch, tenant: str) -> None:
    if tenant and one(batch.stale_db, "SELECT 1 FROM leaving_tenants WHERE name = ?", tenant):
        raise StepwellError(
            Code.TENANT_DELETING,
            f"The tenant {quoted(tenant)} is being deleted. Its name is free once that is done.",
        )


class Accepted(NamedTuple):
    run_id: str
    created_at: str | None = None
    """None if an earlier request made the run."""
    behind: str | None = None
    """The run of its thread that is in its way."""
    tenant: str | None = None


class Place(NamedTuple):
    """Where a new run stands, as columns of `runs`."""

    workspace: int
    state: str
    priority: int
    queue: str = DEFAULT_QUEUE
    parent: int = 0
    parent_step: int = 0
    root: int = 0
    depth: int = 0
    tenant: str = ""


def submit(batch: Batch, submissions: list[Submission]) -> list[list[str | None]]:
    """An `Accepted` for each."""
    intake = Intake(batch)
    accepted = [list(intake.accept(submission)) for submission in submissions]
    batch.flush()  # Claims and endings look for runs without a flush of their own.
    return accepted


class Intake:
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
        self._threads: dict[str, tuple[int, str, str]] = {}
        """For each that has got a run here: its workspace, first unfinished run and tenant."""

    def accept(self, submission: Submission) -> Accepted:
        batch, key = self._batch, submission.idempotency_key
        if key is not None:
            db = batch.db if key in self._keys else batch.stale_db
            if earlier := _earlier_run(db, key, submission.fingerprint):
                return Accepted(earlier)
            self._keys.add(key)
        batch.tick()
        _check_claimable(submission)
        workspace, behind, tenant = self._workspace_for(submission)
        if submission.thread_id is not None:
            _agreed(submission.tenant, tenant, "A run belongs to the tenant of its thread")
        check_staying(batch, tenant)
        priority = PRIORITIES.index(submission.priority)
        run = self.add(
            submission, Place(workspace, "blocked" if behind else "ready", priority, tenant=tenant)
        )
        for step in submission.script or ():
            if step.get("type") == "artifact.restore":
                _check_restore(batch, submission.run_id, step)
            elif step.get("type") == "artifact.write":
                uploads.keep_for_run(batch, run, uploads.named_by(step.get("files") or ()))
        return Accepted(submission.run_id, clock.iso(batch.now), behind, tenant or None)

    def add_workspace(self, run_id: str, tenant: str, inherits: str | None = None) -> int:
        workspace, batch = next(self._workspace_ids), self._batch
        batch.rows.add(_PRIVATE_WORKSPACES, workspace, run_id, False, batch.now, inherits, tenant)
        return workspace

    def add(self, submission: Submission, place: Place) -> int:
        batch, rows, run = self._batch, self._batch.rows, next(self._run_ids)
        script, metadata = submission.script, submission.metadata
        position = batch.append_event(
            place.workspace, EventType.RUN_QUEUED, {}, run, 1, place.tenant
        )
        timeout = submission.timeout_seconds and clock.span(submission.timeout_seconds)
        rows.add(
            _RUNS,
            *(run, submission.run_id, None if script is None else len(script), submission.workflow),
            *(timeout, submission.schedule_id),
            *(RunStatus.QUEUED, batch.now, batch.steady, batch.steady, 1, position, *place),
        )
        batch.effects.backlog_changed |= place.state == "ready"
        body = {k: v for k, v in submission.request.items() if k not in ("script", "metadata")}
        refs, text = documents.pack(rows, Owner.REQUEST, run, documents.prepare(body))
        key, fingerprint = submission.idempotency_key, submission.fingerprint
        rows.add(
            _REQUESTS, run, key, fingerprint, _text(metadata), refs, text, submission.traceparent
        )
        for term in terms_of(metadata):
            rows.add(_RUN_TERMS, term, run)
        for first, size, steps in _pages(script or []):
            page = next(self._page_ids)
            refs, text = documents.pack(rows, Owner.SCRIPT, page, documents.prepare(steps))
            rows.add(_SCRIPTS, page, run, first, size, refs, text)
        return run

    def _workspace_for(self, submission: Submission) -> tuple[int, str | None, str]:
        """With the run that has to end before this one starts, and its tenant."""
        db, thread_id = self._batch.stale_db, submission.thread_id
        if thread_id is None:
            tenant = submission.tenant or ""
            return self.add_workspace(submission.run_id, tenant), None, tenant
        if thread_id in self._threads:
            return self._threads[thread_id]
        workspace = threads.workspace_of(db, thread_id)
        behind = runs.first_unfinished(db, workspace)
        tenant = scalar(db, "SELECT tenant FROM workspaces WHERE id = ?", workspace)
        self._threads[thread_id] = workspace, behind or submission.run_id, tenant
        return workspace, behind, tenant


def _check_claimable(submission: Submission) -> None:
    """A run that no worker could take would hold up its queue for good."""
    script: object = submission.script
    has_steps = isinstance(script, list) and all(isinstance(step, dict) for step in script)
    other = submission.workflow or submission.message
    if not (has_steps or (script is None and isinstance(other, str))):
        message = "A run needs a `script` of steps, a `message` or a `workflow`."
        raise StepwellError(Code.REQUEST_INVALID, message)


def _check_restore(batch: Batch, run_id: str, step: JsonObject) -> None:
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
