"""The shape of the cost, without a clock: query plans, statements and round trips."""

import re
import shutil
from contextlib import contextmanager
from functools import partial

import pytest

import stepwell
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import Cancel, Complete, Decide, Signal
from stepwell_store.read import approvals, backlog, events, load, runs, usage, workspaces
from stepwell_worker.bus import wire
from stepwell_worker.bus.local import LocalBus
from tests.support import parked
from tests.support.steps import call
from tests.support.store import Store, turn

# With the transaction around it. Each one more lowers the writer's ceiling.
STATEMENTS_A_STEP = 9
# An entry of two indexes, and no row.
INSTRUCTIONS_A_COUNTED_RUN = 6
# `store` has one row, `chunk` has a limit, and the others are the statement's own values.
HARMLESS_SCANS = re.compile(
    r"SCAN (store|CONSTANT ROW|\d+ CONSTANT ROWS|\d+-ROW VALUES CLAUSE|new_values|chunk)"
)


@contextmanager
def traced(db):
    statements = []

    def note(_, sql, values):
        statements.append((sql, values))
        return True

    db.exec_trace = note
    try:
        yield statements
    finally:
        db.exec_trace = None


def costly(db, statements):
    assert statements
    return [
        (detail, sql)
        for sql, values in statements
        for *_, detail in db.execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall()
        if (detail.startswith("SCAN") and not HARMLESS_SCANS.fullmatch(detail))
        or "TEMP B-TREE" in detail
        or "AUTOMATIC" in detail
    ]


def instructions(db, read):
    ticks = []
    read(db)
    db.set_progress_handler(lambda: bool(ticks.append(1)), 1)
    read(db)
    db.set_progress_handler(None)
    return len(ticks)


def export(db, workspace):
    latest = workspaces.latest_of(db, workspace.snapshot, "docs/a.txt")
    return workspaces.data_of(db, workspaces.version_of(db, workspace.snapshot, latest, 1))


def page(db, workspace, glob=None):
    return workspace.snapshot.page(db, compile_glob(glob), 0, 100)[0]


def listed(db, **wanted):
    return runs.page(db, runs.Filter(**wanted), 2**62, 10)[0]


def feed(db, **wanted):
    return events.feed(db, 0, 100, events.Filter(**wanted)).events


READS = {
    "export": lambda db, thread, _: export(db, workspaces.of_thread(db, thread)),
    "export as of": lambda db, _, run: export(db, workspaces.of_run(db, run)),
    "files": lambda db, thread, _: page(db, workspaces.of_thread(db, thread)),
    "files as of": lambda db, _, run: page(db, workspaces.of_run(db, run)),
    "files by glob": lambda db, _, run: page(db, workspaces.of_run(db, run), "docs/*"),
    "run": lambda db, _, run: runs.get(db, run),
    "events": lambda db, _, run: events.of_run(db, run, 0, 2**62, content=True),
    "feed": lambda db, *_: feed(db),
    "feed of a thread": lambda db, thread, _: feed(db, thread_id=thread),
    "feed by type": lambda db, *_: feed(db, types=frozenset({"run.completed", "run.failed"})),
    "runs": lambda db, *_: listed(db),
    "runs by status": lambda db, *_: listed(db, status="completed"),
    "runs by thread": lambda db, thread, _: listed(db, thread_id=thread),
    "runs by metadata": lambda db, *_: listed(db, metadata={"user": "u", "team": "t"}),
}


@pytest.mark.parametrize("name", READS)
def test_a_hot_read_scans_and_sorts_nothing(store, name):
    thread = store.thread()
    old = store.write(thread, {"docs/a.txt": "one" * 200})
    store.write(thread, {"docs/a.txt": "two"})
    store.submit(metadata={"user": "u", "team": "t"})
    with traced(store.db) as statements:
        assert READS[name](store.db, thread, old)
    assert costly(store.db, statements) == []


def asked(db, **wanted):
    return approvals.page(db, approvals.Filter(**wanted), 2**62, 10)[0]


OF_WAITING_RUNS = {
    "every wait": lambda db, _: listed(db),
    "by kind": lambda db, _: listed(db, kind="workflow"),
    "by wait": lambda db, _: listed(db, waiting_for="signal"),
    "no children": lambda db, _: listed(db, parent_id="none"),
    "children by wait": lambda db, made: listed(db, parent_id=made.run, waiting_for="approval"),
    "a child's thread": lambda db, made: runs.thread_at_top(db, made.child),
    "approvals": lambda db, _: asked(db),
    "all approvals": lambda db, _: asked(db, status=None),
    "approvals of a run": lambda db, made: asked(db, run_id=made.child),
    "approvals of a thread": lambda db, made: asked(db, thread_id=made.thread),
    "held changes": lambda db, made: approvals.held_changes(db, made.approval),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return parked.stored(tmp_path_factory.mktemp("waiting"))


@pytest.fixture
def waiting(made, tmp_path):
    with Store(shutil.copy(made.path, tmp_path / "copy.db")) as store:
        yield store


@pytest.mark.parametrize("name", OF_WAITING_RUNS)
def test_a_read_of_waiting_runs_scans_and_sorts_nothing(waiting, made, name):
    with traced(waiting.db) as statements:
        assert OF_WAITING_RUNS[name](waiting.db, made)
    assert costly(waiting.db, statements) == []


def test_waking_a_run_scans_and_sorts_nothing(waiting, made):
    waiting.thread()  # The first commit also sweeps old commands.
    with traced(waiting.db) as statements:
        for command in (
            Signal(made.signal, "go", None, []),
            Decide(made.approval, True),
            Cancel(made.child),
        ):
            assert waiting.send(command).kind == "receipt"
    assert costly(waiting.db, statements) == []


def test_the_writers_rounds_pass_over_waiting_runs_and_a_scrape_only_counts_them(waiting):
    work = partial(instructions, waiting.db)
    reads = backlog.fronts, backlog.next_wake, backlog.live_claims, load.measure
    *rounds, scrape = map(work, reads)
    waiting.db.execute(
        """WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000)
        INSERT INTO runs (name, workspace, priority, status, created_at, queue, ready_at, step,
            sequence, position, state, waiting)
        SELECT i, 1, 1, 'running', 0, 'default', 1 << 62, 1, 1, 1, 'sleeping', 'signal' FROM n"""
    )
    *later_rounds, later_scrape = map(work, reads)
    assert later_rounds == rounds
    assert later_scrape - scrape <= 1000 * INSTRUCTIONS_A_COUNTED_RUN


@pytest.mark.parametrize("in_thread", [False, True])
def test_submitting_claiming_and_stepping_scan_and_sort_nothing(store, in_thread):
    thread = store.thread()
    store.write(thread, {"docs/a.txt": "one"})
    with traced(store.db) as statements:
        for _ in range(2):
            store.submit(thread if in_thread else None, metadata={"user": "u"})
        held = store.claim()
        assert store.send(held.writing({"docs/a.txt": "two", "x/b.png": b"b"})).kind == "receipt"
        held.advance()
        assert store.send(held.writing({"c.txt": "c"}, Complete("c" * 500))).kind == "receipt"
    assert costly(store.db, statements) == []


@pytest.mark.parametrize("clause", ["WHERE size = 1", "WHERE workspace = 1 ORDER BY size"])
def test_a_scan_or_a_sort_would_be_noticed(store, clause):
    assert costly(store.db, [(f"SELECT * FROM versions {clause}", ())])


def test_a_step_executes_the_same_few_statements_whatever_the_history(store):
    thread = store.thread()

    def statements_of_a_step(content):
        run = store.submit(thread)
        held = store.claim()
        with traced(store.db) as statements:
            assert store.send(held.writing({"0.txt": content})).kind == "receipt"
        held.advance()
        store.send(held.writing({}, Complete(None)))
        assert store.run(run)["status"] == "completed"
        # Old commands are swept by the clock, in whichever commit comes next.
        return [sql for sql, _ in statements if not sql.startswith("DELETE FROM commands")]

    store.write(thread, {"0.txt": "first"})
    small = statements_of_a_step("small")
    store.write(thread, {f"{n}.txt": "" for n in range(100)})
    early = statements_of_a_step("early")
    assert small == [sql for sql in early if not sql.startswith("SELECT")]
    for again in range(20):
        store.write(thread, {f"{n}.txt": f"{again}/{n}" for n in range(100)})
    assert statements_of_a_step("late") == early
    assert 0 < len(early) <= STATEMENTS_A_STEP


def test_a_batch_of_steps_executes_as_many_statements_as_one_step(store):
    def statements_of(count):
        for _ in range(count):
            store.submit()
        requests = [store.request(store.claim().writing({"a": f"{n}"})) for n in range(count)]
        with traced(store.db) as statements:
            assert {answer.kind for answer in store.applier.apply(requests).answers} == {"receipt"}
        assert costly(store.db, statements) == []
        return sum(not sql.startswith("DELETE FROM commands") for sql, _ in statements)

    assert statements_of(50) == statements_of(1)


def test_a_batch_of_turns_is_counted_with_two_statements(store):
    for _ in range(20):
        store.ask()
    requests = [store.request(store.claim().event(turn("any", 1))) for _ in range(20)]
    with traced(store.db) as statements:
        store.applier.apply(requests)
    assert costly(store.db, statements) == []
    assert sum("usage" in sql for sql, _ in statements) == 2


@pytest.mark.parametrize("tenant", [None, usage.NO_TENANT])
def test_a_bill_costs_the_same_however_many_turns_it_covers(store, monkeypatch, tenant):
    longest = usage.SPANS[-1]
    now = start = (clock.now() // longest + 1) * longest
    monkeypatch.setattr(clock, "now", lambda: now)
    store.ask()
    held = store.claim()

    def cost_after(turns):
        nonlocal now
        for _ in range(turns):
            now += longest // 50
            store.send(held.event(turn("any", 1)))
            held.advance()
        period = start - 12345, start + longest + 12345
        return instructions(store.db, lambda db: usage.totals(db, *period, tenant))

    assert cost_after(1) == cost_after(40)


def test_a_step_is_one_round_trip(tmp_path, monkeypatch):
    sent, send = {}, LocalBus.send

    def counting(bus, inbox, frame):
        # Renewals go by the clock, and so does the copy of a request on a slow machine.
        for request in map(wire.decode_request, wire.split(frame) if inbox != "leases" else ()):
            sent[request.id] = request.body.kind
        send(bus, inbox, frame)

    def produce(ctx: stepwell.Context, number: int) -> None:
        ctx.artifacts.write(f"out/{number}.txt", str(number))

    monkeypatch.setattr(LocalBus, "send", counting)
    with stepwell.local(tmp_path, tools=[produce]) as client:
        run = client.runs.create(script=[call("produce", number=n) for n in range(25)])
        assert client.runs.wait(run.id).status == "completed"
    # The claim announces the first step. A spare task's claim finds nothing.
    kinds = [kind for kind in sent.values() if kind != "claim"]
    kinds.remove("limits")  # The worker sends them once as it starts, maybe after the submission.
    assert kinds == ["submit"] + ["write_event"] * 25
