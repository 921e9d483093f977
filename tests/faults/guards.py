"""Broken builds, each without one of the product's guards. The checker must catch them all."""

from functools import partial

from stepwell_store.apply import approvals, merges, signals, steps, versions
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


_KEEP_TAKEN = "UPDATE signals SET taken = NULL WHERE run = ? AND name = 'note'"
_DROP_SECOND = """UPDATE signals SET taken = 0 WHERE run = ? AND taken IS NULL
    AND idempotency_key = 'note2'"""
_FORGET_MERGE = "UPDATE child_groups SET taken = NULL WHERE run = ?"

OF_SCRIPTS = {
    "fencing": (steps, "_holds_claim", _always),
    "step-id": (steps, "_is_current", _always),
}
GUARDS = OF_SCRIPTS | {
    "replay": (Replay, "_load", partial(_forget, "add")),
    "signal-taken": (signals, "receive", partial(_then, _KEEP_TAKEN)),
    "signal-kept": (signals, "receive", partial(_then, _DROP_SECOND)),
    "child-start": (Replay, "_load", partial(_forget, "wf.spawn")),
    "child-merge": (merges, "take", partial(_then, _FORGET_MERGE)),
    "held-changes": (approvals, "hold", _show_held),
    "rejection": (Gate, "rejection", _ignore_rejection),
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
