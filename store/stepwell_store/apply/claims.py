"""Giving runs to workers, and taking them back."""

from itertools import islice

from stepwell_store import codec, limits
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import Run
from stepwell_store.apply.submissions import SCRIPT_PAGE_BYTES
from stepwell_store.database import one, scalar
from stepwell_store.messages import Claim, Failure, Fenced, Grant, ScriptPage
from stepwell_store.read import runs

_SMALL_WORKSPACE = 64
_SUSPECT_LOSSES = 3


def claim(batch: Batch, request: Claim, repeated: bool) -> Grant | Fenced:
    """A token is good for one run: sent again, it gets the same grant while that is live."""
    run = Run.find(batch, "r.claim = ?", request.token)
    if run is None and not repeated:
        if request.is_dispatched:
            batch.effects.claimed_queues.append(request.queue)
        run = _front(batch, request.queue)
        if run:
            _take(run, request.token)
    if run is None:
        return Fenced()
    batch.effects.granted.append(request.token)
    page = runs.script_page(batch.db, run.id, run.step, SCRIPT_PAGE_BYTES)
    if not run.executing:
        _begin(run, page, request.tools)
        run.save()
    return _grant(run, page)


def lapse(batch: Batch, token: str) -> Run | None:
    """Void a claim whose worker is gone. A step that it had begun counts as a failed attempt."""
    run = Run.find(batch, "r.claim = ?", token)
    if run is None:
        return None
    run.losses += run.executing
    if run.losses >= limits.WORKER_LOSSES:
        message = (
            f"The step's worker died or went silent {run.losses} times. Look in the workers' logs "
            "for a crash or a lack of memory, then resume the run."
        )
        run.fail(Failure("step.worker_lost", message))
    else:
        if run.executing:
            run.record_failed_attempt(Failure("step.worker_lost", "The worker's lease lapsed."))
        run.release(run.queue)
    run.save()
    return run


def wake(batch: Batch) -> None:
    """Make ready the runs whose time to retry has come."""
    batch.db.execute(
        "UPDATE runs SET state = 'ready' WHERE state = 'sleeping' AND ready_at <= ?", (batch.now,)
    )
    batch.effects.backlog_changed = True


def _front(batch: Batch, queue: str) -> Run | None:
    """The most urgent ready run, and of those the oldest.

    A tool that kills its process takes its neighbours' steps with it. So steps that have lost
    several workers take turns, and only the guilty one goes on to lose them all.
    """
    front = """r.id = (SELECT id FROM runs WHERE state = 'ready' AND queue = ?
        ORDER BY priority, id LIMIT 1)"""
    suspect = "SELECT 1 FROM runs WHERE claim IS NOT NULL AND losses >= ? LIMIT 1"
    while run := Run.find(batch, front, queue):
        if run.losses < _SUSPECT_LOSSES or not one(batch.db, suspect, _SUSPECT_LOSSES):
            break
        run.release(queue, delay=0.5)
    return run


def _take(run: Run, token: str) -> None:
    batch = run.batch
    batch.db.execute(
        """UPDATE runs SET state = 'claimed', claim = ?, status = 'running',
            started_at = coalesce(started_at, ?) WHERE id = ?""",
        (token, batch.now, run.id),
    )
    if run.started_at is None:
        run.emit("run.started", {})
        if run.length is None:
            run.say({"role": "user", "content": runs.request(batch.db, run.name)["message"]}, None)


def _begin(run: Run, page: ScriptPage | None, tools: list[str]) -> None:
    """Saves the worker a round trip, and the disk a commit."""
    for step in page.steps[run.step - page.first :][:1] if page else ():
        if step.get("type") == "tool.call" and step.get("toolName") in tools:
            run.begin(step["toolName"], step.get("arguments") or {})


def _grant(run: Run, page: ScriptPage | None) -> Grant:
    db, policy, snapshot = run.batch.db, run.batch.policy, run.snapshot
    file_count, entries = snapshot.file_count(db), None
    if file_count <= _SMALL_WORKSPACE:
        paths = list(islice(snapshot.entries(db), _SMALL_WORKSPACE + 1))
        entries = [version.entry() for version in paths] if len(paths) <= _SMALL_WORKSPACE else None
    metadata = scalar(db, "SELECT metadata FROM requests WHERE run = ?", run.id)
    return Grant(
        run_id=run.name,
        thread_id=run.thread_id,
        metadata=metadata and codec.loads(metadata),
        length=run.length,
        step=run.step,
        attempt=run.attempt,
        failures=run.failures,
        lease_seconds=policy.lease_seconds,
        max_write_bytes=policy.max_write_bytes,
        file_count=file_count,
        entries=entries,
        script=page,
        has_begun=bool(run.executing),
    )
