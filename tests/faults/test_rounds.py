"""A short round in each mode, and proof that the checker can fail."""

import pytest

from tests.faults import faults
from tests.faults.rounds import play, play_models
from tests.faults.transfers import MUST_COUNT


def test_the_promises_hold_under_every_kind_of_fault(tmp_path, mode):
    report = play(tmp_path, mode, seed=0, count=len(faults.deck(mode)))
    assert report.violations == []
    assert set(report.struck) == set(faults.kinds(mode))
    assert report.recovery
    assert report.seen["versions"] and report.seen["workspace reads"]
    assert report.seen["executions that forked"] and report.seen["executions that awaited"]
    assert report.seen["workflows as undisturbed ones"] and report.seen["reads of workflows' files"]
    assert all(report.seen[name] for name in MUST_COUNT)


def test_histories_hold_while_they_are_undone_forked_and_pruned(tmp_path, mode):
    actions = ("kill", "repeat", "drop", "fail")
    cards = [kind for kind in faults.kinds(mode) if kind.startswith(actions)]
    report = play(tmp_path, mode, seed=0, count=len(cards), cards=cards, history=True)
    assert report.violations == []
    assert set(report.seen) == {"write", "delete", "move", "undo", "fork", "remove", "prune"}


def test_turns_and_their_tokens_count_once_while_threads_are_compacted(tmp_path):
    cards = ["kill-all", "repeat-event", "drop-receipt", "fail-commit", "refuse-commit", "cancel"]
    report = play_models(tmp_path, "embedded", seed=0, count=len(cards), cards=cards)
    assert report.violations == []
    assert set(report.seen) == {"turns", "summaries", "cuts of results"}


@pytest.mark.parametrize(
    ("guard", "promises"),
    [
        ("fencing", ("an end is final", "an attempt ends once", "nothing from a failed attempt")),
        ("step-id", ("one outcome", "no doubled version")),
    ],
)
def test_a_build_without_a_guard_is_caught(tmp_path, guard, promises):
    # A round stops at its first violation, so the count is only an upper bound.
    cards = ["cancel", "repeat-event", "drop-receipt"]
    report = play(tmp_path, "embedded", seed=0, count=300, broken=guard, cards=cards)
    assert any(violation.startswith(promises) for violation in report.violations), report.violations
