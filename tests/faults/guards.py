"""Broken builds, each without one of the product's guards. The checker must catch them all."""

from functools import partial

from stepwell_store.apply import (
    approvals,
    freeing,
    merges,
    objects,
    signals,
    steps,
    uploads,
    versions,
)
from stepwell_store.db import blobs
from stepwell_store.protocol.messages import Attach
from stepwell_worker.plans.workflow.replay import Replay
from stepwell_worker.steps.approvals import Gate


def _always(*_):
    return True


def _then(sql, original, run, *arguments):
    result = original(run, *arguments)
    run.batch.db.execute(sql, (run.id,))
    return result


def _forget(names, load, replay, entry):
    if (entry.name or "").startswith(names):
        replay._note(entry)
    else:
        load(replay, entry)


def _show_held(hold, run, call):
    versions.append(run, versions.check(run, call.writes or []))
    hold(run, call)


def _ignore_rejection(rejection, gate):
    return None if gate._step.approval == "call" else rejection(gate)


def _never(*_):
    return None


def _keep_failed_file(check, run, outcome, then):
    checked = check(run, outcome, then)
    if not (outcome.error and checked.settles):
        return checked
    sql = "SELECT name FROM uploads WHERE claim = ? AND blob NOT NULL ORDER BY id DESC LIMIT 1"
    names = run.batch.db.execute(sql, (run.claim,)).fetchall()
    files = [Attach("copy", name, "application/octet-stream", False, False) for (name,) in names]
    return checked._replace(changes=versions.check(run, files))


def _reverse(part, *arguments):
    return part(*arguments)[::-1]


def _forget_chunks(free, db, ids):
    free(db, ids)
    lost = "FROM uploads WHERE name IS NULL AND size = 0 AND manifest NOT NULL"
    db.execute(f"DELETE FROM chunks WHERE manifest IN (SELECT manifest {lost}); DELETE {lost}")


def _free_shared_chunks(some_of_an_upload, db, now):
    db.execute(
        """DELETE FROM blobs WHERE id IN (
            SELECT c.blob FROM uploads u JOIN chunks c USING (manifest) WHERE due <= ?)""",
        (now,),
    )
    return some_of_an_upload(db, now)


def _spend_shared_objects(_, db, manifest):
    db.execute(
        """INSERT OR IGNORE INTO spent_objects (name)
        SELECT name FROM object_chunks JOIN objects ON id = object WHERE manifest = ?""",
        (manifest,),
    )
    sql = "DELETE FROM object_chunks WHERE manifest = ? RETURNING 1"
    is_freed = bool(db.execute(sql, (manifest,)).fetchall())
    db.execute("DELETE FROM objects WHERE id NOT IN (SELECT object FROM object_chunks)")
    return is_freed


def _keep_bases(_, db):
    db.execute("DELETE FROM loose_bases")


def _drop_bases(_, db):
    db.execute("DELETE FROM blobs WHERE id IN loose_bases; DELETE FROM loose_bases")


_KEEP_TAKEN = "UPDATE signals SET taken = NULL WHERE run = ? AND name = 'note'"
_DROP_SECOND = """UPDATE signals SET taken = 0 WHERE run = ? AND taken IS NULL
    AND idempotency_key = 'note2'"""
_FORGET_MERGE = "UPDATE child_groups SET taken = NULL WHERE run = ?"

OF_SCRIPTS = {
    "fencing": (steps, "_holds_claim", _always),
    "step-id": (steps, "_is_current", _always),
}
OF_STORAGE = {
    "object-shared": (objects, "free_some", _spend_shared_objects),
    "object-unlisted": (objects, "note_listed", _never),
}
GUARDS = {
    **OF_SCRIPTS,
    **OF_STORAGE,
    "replay": (Replay, "_load", partial(_forget, "add")),
    "signal-taken": (signals, "receive", partial(_then, _KEEP_TAKEN)),
    "signal-kept": (signals, "receive", partial(_then, _DROP_SECOND)),
    "child-start": (Replay, "_load", partial(_forget, "wf.spawn")),
    "child-merge": (merges, "take", partial(_then, _FORGET_MERGE)),
    "held-changes": (approvals, "hold", _show_held),
    "rejection": (Gate, "rejection", _ignore_rejection),
    "failed-file": (steps, "_check", _keep_failed_file),
    "download": (blobs, "part", _reverse),
    "claim-release": (uploads, "release_claim", _never),
    "chunk-kept": (freeing, "free", _forget_chunks),
    "chunk-shared": (freeing, "some_of_an_upload", _free_shared_chunks),
    "base-kept": (freeing, "some_of_a_base", _keep_bases),
    "base-dropped": (freeing, "some_of_a_base", _drop_bases),
}
"""Where each is, and what replaces it. That is given the original first."""


def install(switch):
    """The file `switch` names the guard that is off, so that one start serves for several."""
    for name, (owner, attribute, broken) in GUARDS.items():
        original = getattr(owner, attribute)

        def either(*arguments, name=name, original=original, broken=broken):
            is_off = switch.read_text() == name
            return broken(original, *arguments) if is_off else original(*arguments)

        setattr(owner, attribute, either)
