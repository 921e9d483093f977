"""Keeping signals, in order, until a workflow receives them."""

from stepwell_store.apply import uploads, versions, waking
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db import documents
from stepwell_store.db.database import insert, one
from stepwell_store.db.documents import Owner
from stepwell_store.files import content, media_types, paths, rules
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.events import EventType, SignalReceived
from stepwell_store.protocol.messages import Attach, Failure, Signal, Write


def accept(batch: Batch, signal: Signal) -> None:
    db, run = batch.db, RunRow.named(batch, signal.run_id)
    key = signal.idempotency_key
    sql = "SELECT fingerprint FROM signals WHERE run = ? AND idempotency_key = ?"
    if earlier := one(db, sql, run.id, key):
        if earlier.fingerprint == signal.fingerprint:
            return
        raise StepwellError(
            Code.REQUEST_IDEMPOTENCY_CONFLICT,
            f"The idempotency key {quoted(key or '')} was used for a different signal.",
        )
    if run.state is None:
        raise StepwellError(Code.RUN_ENDED, f"The run is {run.status}, so it takes no signal.")
    if run.workflow is None:
        raise StepwellError(Code.REQUEST_INVALID, "Only a workflow's run can receive a signal.")
    sql = """SELECT 1 FROM signals INDEXED BY signals_kept WHERE run = ? AND taken IS NULL
        LIMIT 1 OFFSET ?"""
    if one(db, sql, run.id, limits.KEPT_SIGNALS - 1):
        message = f"The run has {limits.KEPT_SIGNALS:,} signals that it has not received."
        raise StepwellError(Code.WORKFLOW_TOO_LARGE, message)
    document = documents.prepare({"payload": signal.payload, "files": signal.files})
    row = insert(
        db,
        "signals",
        run=run.id,
        name=signal.name,
        idempotency_key=key,
        fingerprint=signal.fingerprint,
        arrived=batch.steady,
        refs=bool(document.parts),
        body=document.text,
    )
    documents.pack(batch.rows, Owner.SIGNAL, row, document)
    uploads.keep_for_run(batch, run.id, uploads.named_by(signal.files))
    waking.refresh(batch, run.id, "signal", signal.name)
    # This makes no event, and no restart may put the steady clock before the signal's arrival.
    db.execute("UPDATE store SET clock = ?, skew = ?", (batch.now, batch.steady - batch.now))


def receive(run: RunRow, name: str) -> int:
    """Take the oldest, with its files, as the current step. Gives its event's position."""
    db = run.batch.db
    sql = """SELECT id, refs, body FROM signals INDEXED BY signals_kept
        WHERE run = ? AND name = ? AND taken IS NULL LIMIT 1"""
    row = one(db, sql, run.id, name)
    body = documents.unpack(db, Owner.SIGNAL, *row)
    db.execute("UPDATE signals SET taken = ? WHERE id = ?", (run.step, row.id))
    waking.refresh(run.batch, run.id, "signal", name)
    received = SignalReceived(stepId=run.step_id, name=name, payload=body["payload"])
    try:
        changes = versions.check(run, [_write(run, file) for file in body["files"]])
    except StepwellError as error:
        changes, received["error"] = [], Failure.of(error).to_json()
    position = run.emit(EventType.SIGNAL_RECEIVED, received)
    versions.append(run, changes)
    return position


def _write(run: RunRow, file: JsonObject) -> Write | Attach:
    path, mime_type = paths.normalize(file["path"]), file.get("mimeType")
    latest = run.known_paths().latest(run.batch.db, path)
    expected, present = file.get("ifVersion"), latest.version if latest.exists else 0
    if expected not in (None, present):
        raise rules.version_conflict(path, expected or 0, present)
    executable = latest.executable if file.get("executable") is None else file["executable"]
    if upload_id := file.get("uploadId"):
        mime_type = mime_type or media_types.inferred(path, False)
        return Attach(path, upload_id, mime_type, media_types.is_textual(mime_type), executable)
    data = codec.decode_content(file["content"])
    prepared = content.prepare(path, data, mime_type, run.batch.policy.max_write_bytes)
    return Write(path, data, prepared.mime_type, executable)
