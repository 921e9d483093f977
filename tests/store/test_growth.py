"""Costs that must not follow a size, counted in SQLite's instructions and statements."""

import pytest

from benchmarks.costs import CASES, Store

DELETED, PRUNE, DEEP, FORK, RARE_FIRST, RARE_LAST, _ = CASES


def work_of(case, size, folder):
    statements, instructions = [], []
    with Store(folder / f"{size}.db") as store:
        action = case.prepare(store, size)
        store.db.exec_trace = lambda _, sql, __: statements.append(sql) or True
        store.db.set_progress_handler(lambda: instructions.append(1) or False, 1)
        action()
    # Old commands are swept by the clock, in whichever commit comes next.
    return sum(not sql.startswith("DELETE FROM commands") for sql in statements), len(instructions)


@pytest.mark.parametrize(
    ("case", "small", "large"),
    [
        (DELETED, 50, 5000),
        (PRUNE, 10, 1000),
        (DEEP, 2, 200),
        (FORK, 20, 2000),
        (RARE_FIRST, 200, 5000),
        (RARE_LAST, 200, 5000),
    ],
    ids=["deleted paths", "prune", "deep fork", "forking", "rare key first", "rare key last"],
)
def test_the_work_does_not_follow_the_size(case, small, large, tmp_path):
    (few, little), (many, much) = (work_of(case, size, tmp_path) for size in (small, large))
    assert 0 < many <= few
    assert 0 < much < 2 * little
