"""Giving runs to workers, and taking them back."""

import logging

from stepwell_store.apply import approvals, endings, gates, turns
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.known_paths import KnownPaths
from stepwell_store.apply.run import RunRow
from stepwell_store.apply.submissions import SCRIPT_PAGE_BYTES
from stepwell_store.db import documents, gaps
from stepwell_store.db.database import CorruptError, one
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import Claim, Failure, Fenced, Grant, Journal, ScriptPage
from stepwell_store.read import attachments, runs
from stepwell_store.read.approvals import verdict as verdict_of
from stepwell_store.read.snapshots import Version

log = logging.getLogger("stepwell.writer")

_SUSPECT_LOSSES = 3


class UnreadableRun(BaseException):
    """Ends the whole transaction, since SQLite writes nothing more after it meets a bad page."""

    def __init__(self, run_id: str, token: str, cause: Exception) -> None:
        self.token = token
        self.run_id = run_id
        self.cause = cause


def fail_unreadable(batch: Batch, unreadable: UnreadableRun) -> None:
    """Left at the front of its queue, the run would refuse every later claim too."""
    run = RunRow.find(batch, "r.name = ? AND r.state IS NOT NULL", unreadable.run_id)
    if run is None:
        return
    log.error("run.unreadable", extra={"fields": {"run": run.name}}, exc_info=unreadable.cause)
    endings.fail(run, Failure.of(documents.damaged(unreadable.cause)))


def claim(batch: Batch, request: Claim, repeated: bool, may_be_live: bool) -> Grant | Fenced:
    """A token is good for one run: sent again, it gets the same grant while that is live."""
    run = RunRow.find(batch, "r.claim = ?", request.token) if may_be_live else None
    if run is None and not repeated:
        if request.is_dispatched:
            batch.effects.claimed_queues.append(request.queue)
        run = _front(batch, request.queue)
    if run is None:
        return Fenced()
    try:
        grant = _grant(run, request)
    except (CorruptError, *documents.UNREADABLE) as error:
        raise UnreadableRun(run.name, request.token, error) from error
    batch.effects.claims[request.token] = True
    return grant


def lapse(batch: Batch, token: str) -> RunRow | None:
    """Void a claim whose worker is gone. A step that it had begun counts as a failed attempt.

    Gives its run, unless the claim came with a restored copy, which is not its worker's fault.
    """
    run = RunRow.find(batch, "r.claim = ?", token)
    if run is None:
        return None
    if gaps.identity(batch.stale_db).is_copy:
        if run.executing:
            cause = Failure(Code.STEP_INTERRUPTED, "The store was restored from a copy.")
            run.record_failed_attempt(cause)
        run.release(run.queue)
        run.save()
        return None
    # Between its steps, a workflow's body is users' code too.
    run.losses += run.executing or run.workflow is not None
    if run.losses >= limits.WORKER_LOSSES:
        message = (
            f"The step's worker died or went silent {run.losses} times. Look in the workers' logs "
            "for a crash or a lack of memory, then resume the run."
        )
        endings.fail(run, Failure(Code.STEP_WORKER_LOST, message))
    else:
        if run.executing:
            run.record_failed_attempt(Failure(Code.STEP_WORKER_LOST, "The worker's lease lapsed."))
        run.release(run.queue)
    run.save()
    return run


def wake(batch: Batch) -> None:
    """Make ready the runs whose sleep is over, and end what has waited too long."""
    endings.time_out(batch)
    gates.expire(batch)
    approvals.expire(batch)
    batch.db.execute(
        "UPDATE runs SET state = 'ready' WHERE state = 'sleeping' AND ready_at <= ?",
        (batch.steady,),
    )
    batch.effects.backlog_changed = True


def _front(batch: Batch, queue: str) -> RunRow | None:
    """The run whose turn it is.

    A tool that kills its process takes its neighbours' steps with it. So steps that have lost
    several workers take turns, and only the guilty one goes on to lose them all.
    """
    suspect = "SELECT 1 FROM runs WHERE claim IS NOT NULL AND losses >= ? LIMIT 1"
    while run := turns.next_ready(batch, queue):
        if run.losses < _SUSPECT_LOSSES or not one(batch.db, suspect, _SUSPECT_LOSSES):
            break
        run.release(queue, delay=0.5)
        run.save()
    return run


def _grant(run: RunRow, request: Claim) -> Grant:
    """All that may be damaged is read before anything is changed.

    None of it waits to be written: whatever made the run ready has been flushed since.
    """
    db, policy = run.batch.stale_db, run.batch.policy
    page = runs.script_page(db, run.id, run.step, SCRIPT_PAGE_BYTES)
    call = None if run.executing or run.gate else _own_call(page, run.step, request.tools)
    is_new = run.length is None and run.started_at is None
    submitted = runs.body(db, run.id) if is_new else {}
    message = _first_message(run, submitted) if is_new and run.workflow is None else None
    verdict = verdict_of(db, run.id, run.step) if run.has_ties else None
    sql = """SELECT metadata, traceparent, (SELECT name FROM runs WHERE id = ?) AS root_id
        FROM requests WHERE run = ?"""
    stored, traceparent, root_id = one(db, sql, run.root, run.root or run.id) or (None, None, None)
    metadata = stored and codec.loads(stored)
    every: list[Version] | None = []
    if run.started_at is None and run.thread_id is None and run.inherits is None:
        paths = KnownPaths(run.snapshot, 0, every)
    else:
        paths, every = KnownPaths.read(db, run.snapshot)
    run.know(paths)
    entries = None if every is None else [version.entry() for version in every]
    if run.claim is None:
        run.take(request.token)
        if message is not None:
            run.append_message(documents.prepare(message), None)
    if call:  # Saves the worker a round trip, and the disk a commit.
        run.begin(call["toolName"], call.get("arguments") or {})
    run.save()
    journal = None
    if is_new and run.workflow and len(codec.dumps(submitted)) <= SCRIPT_PAGE_BYTES:
        journal = Journal([], run.started_at or 0, submitted)
    return Grant(
        run_id=run.name,
        thread_id=run.thread_id,
        metadata=metadata,
        length=run.length,
        step=run.step,
        attempt=run.attempt,
        failures=run.failures,
        lease_seconds=policy.lease_seconds,
        max_write_bytes=policy.max_write_bytes,
        file_count=paths.file_count,
        entries=entries,
        script=page,
        has_begun=bool(run.executing),
        workflow=run.workflow,
        journal=journal,
        verdict=verdict,
        max_file_bytes=policy.max_file_bytes,
        tenant=run.tenant or None,
        traceparent=traceparent,
        root_id=root_id,
    )


def _first_message(run: RunRow, submitted: JsonObject) -> JsonObject:
    message = {"role": "user", "content": submitted["message"]}
    if given := submitted.get("attachments"):
        message["attachments"] = attachments.resolve(run.batch.stale_db, run.snapshot, given)
    return message


def _own_call(page: ScriptPage | None, number: int, tools: list[str]) -> JsonObject | None:
    """The step, if it calls a tool of the queue that is claimed."""
    for step in page.steps[number - page.first :][:1] if page else ():
        if step.get("type") == "tool.call" and step.get("toolName") in tools:
            return step
    return None
