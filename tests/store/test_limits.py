"""Turns between tenants, caps, rates, concurrency, pauses and timeouts, as the writer sees them."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from stepwell_store.admin import turns as invariants
from stepwell_store.apply.applier import Applier
from stepwell_store.apply.batch import Policy
from stepwell_store.db import database
from stepwell_store.protocol import clock
from stepwell_store.protocol import messages as m
from stepwell_store.protocol.rates import parse_rate
from stepwell_store.read import backlog
from tests.store.test_batches import failing_disk
from tests.support.store import CALL, Held

ERROR = m.Failure("tool.failed", "It broke.")
DONE = m.Outcome("any", "done")
LIMITS = [m.Limit("rate", 3, 1), m.Limit("few", concurrency=2), m.Limit("both", 4, 2, 1)]
MODEL = m.Limit("model")


@pytest.fixture(autouse=True)
def time(monkeypatch, store):
    """A clock that only the test moves."""

    class Time:
        now = clock.now()

        def skip(self, seconds):
            self.now += clock.span(seconds)
            store.applier.apply([])

    time = Time()
    monkeypatch.setattr(clock, "now", lambda: time.now)
    monkeypatch.setattr(clock, "elapsed", lambda: time.now)
    restart(store)
    return time


def restart(store, cap=None):
    store.applier = Applier(store.db, Policy(10, 2**20, max_running=cap))
    store.db.pragma("synchronous", "off")  # Nothing crashes here.


def begin(limit):
    return m.Begin("any", {}, limit)


def start(store, limit):
    """The front run's claim, if its step may begin."""
    held = store.claim(begin=False)
    if held is None or store.send(held.event(None, begin(limit))).kind != "receipt":
        return None
    store.send(m.Started(held.token, held.step))
    return held


def fill(store, tenant, count):
    request = {"script": [CALL], "tenant": tenant}
    store.send(m.Submit([m.Submission(f"{tenant}-{n}", request) for n in range(count)]))


@dataclass
class Run:
    name: str
    tenant: str | None
    priority: int
    turn: tuple = ()
    limit: m.Limit | None = None
    """That which it waits for, or has a permit of."""
    held: Held | None = None
    has_begun: bool = False
    is_untold: bool = False
    """Whether it may yet start, for all that the writer knows."""
    ready_at: int = 0

    @property
    def line(self):
        return self.priority, self.tenant, self.limit


class Model:
    """The rules with no lines, counters or batches. Each method gives a request and its check."""

    def __init__(self, store, time, rng, cap):
        self.store, self.time, self.rng, self.cap = store, time, rng, cap
        self.runs, self.starts, self.paused_until = {}, defaultdict(list), 0
        self.passed_over = defaultdict(Counter)
        self.seen = Counter()

    def room(self, limit):
        now = self.time.now
        if limit == MODEL:
            return now >= self.paused_until
        held = [run for run in self.runs.values() if run.held and run.limit == limit]
        counted = sum(now < at + clock.span(limit.seconds) * 1.02 for at in self.starts[limit])
        counted += sum(run.is_untold or not run.has_begun for run in held)
        return min((limit.starts or 99) - counted, (limit.concurrency or 99) - len(held))

    def ready(self):
        return [r for r in self.runs.values() if not r.held and r.ready_at <= self.time.now]

    def claimable(self):
        running = Counter(run.tenant for run in self.runs.values() if run.held and run.tenant)
        return [
            run
            for run in self.ready()
            if running[run.tenant] < (self.cap or 99)
            and (run.limit is None or self.room(run.limit) > 0)
        ]

    def note_start(self, run):
        if run.is_untold:
            self.starts[run.limit].append(self.time.now)
        run.is_untold = False

    def release(self, run):
        self.note_start(run)
        run.held, run.has_begun = None, False

    def submit(self):
        number, choice = next(self.store.numbers), self.rng.choice
        tenant, priority = choice([None, "a", "a", "b", "c"]), choice([0] + [1] * 6)
        run = Run(f"run-{number}", tenant, priority)
        request = {"script": [CALL] * 50, "tenant": tenant, "priority": m.PRIORITIES[priority]}

        def check(_):
            self.runs[run.name] = run
            run.turn = self.time.now, next(self.store.numbers)

        return m.Submit([m.Submission(run.name, request)]), check

    def claim(self):
        token = f"token-{next(self.store.numbers)}"

        def check(grant):
            able = self.claimable()
            self.seen["held back"] += len(able) < len(self.ready())
            assert isinstance(grant, m.Grant) == bool(able)
            if not able:
                return
            run = self.runs[grant.run_id]
            assert run in able and run.priority == min(each.priority for each in able)
            assert run.turn == min(each.turn for each in able if each.line == run.line)
            others = {each.line for each in able if each.priority == run.priority} - {run.line}
            for line in others:
                self.passed_over[line][run.line] += 1
                assert self.passed_over[line][run.line] <= 2, "A line has missed a whole round."
            for line in self.passed_over.keys() - {each.line for each in able} | {run.line}:
                self.passed_over.pop(line, None)
            run.held = Held(token, grant, grant.step, grant.attempt)

        return m.Claim(token, "default"), check

    def proceed(self, run):
        limit = self.rng.choice([*LIMITS, MODEL, None])
        if run.limit and not run.has_begun:
            limit = run.limit

        def check(answer):
            held, has_waited = run.held, run.limit and not run.has_begun
            if run.has_begun:
                held.advance()
            self.release(run)
            run.limit = None
            has_line = limit != MODEL and any(each.limit == limit for each in self.ready())
            may = limit is None or (self.room(limit) > 0 and (has_waited or not has_line))
            assert answer == (m.Receipt() if may else m.Progress(None, None, is_handed_back=True))
            self.seen["admitted" if may else "waited"] += bool(limit)
            run.limit = None if may and limit == MODEL else limit
            if may:
                run.held, run.has_begun, run.is_untold = held, True, bool(limit and limit.starts)

        return run.held.event(DONE if run.has_begun else None, begin(limit)), check

    def tell(self, run):
        return m.Started(run.held.token, run.held.step), lambda _: self.note_start(run)

    def hand_back(self, run):
        return run.held.event(None, m.HandBack("default")), lambda _: self.release(run)

    def retry(self, run):
        pauses = self.rng.choice([None, MODEL.name])

        def check(_):
            self.release(run)
            run.ready_at = self.time.now + clock.SECOND // 2
            run.turn = run.ready_at, run.turn[1]
            self.paused_until = run.ready_at if pauses else self.paused_until

        return run.held.event(None, m.TryAgain(ERROR, 0.5, False, pauses)), check

    def end(self, run):
        def check(_):
            self.release(self.runs.pop(run.name))

        completes = run.has_begun and self.rng.random() < 0.7
        return run.held.event(DONE, m.Complete(None)) if completes else m.Cancel(run.name), check

    def play_a_batch(self):
        rng, store = self.rng, self.store
        lapsed, moves = [], [self.submit() for _ in range(rng.choice([0, 0, 1, 3]))]
        for run in rng.sample(list(self.runs.values()), min(len(self.runs), rng.choice([1, 30]))):
            if not run.held:
                moves += [self.end(run)] if rng.random() < 0.03 else []
            elif run.held.attempt < 3 and rng.random() < 0.05:
                lapsed.append(run.held.token)
                self.release(run)
            else:
                ways = [self.proceed] * 5 + [self.tell, self.hand_back, self.retry, self.end]
                moves.append(rng.choice(ways)(run))
        rng.shuffle(moves)
        for _ in range(rng.choice([0, 1, 2, 6])):
            # The room that an ending leaves under a cap may be seen only by the next batch.
            moves.insert(0 if self.cap else rng.randint(0, len(moves)), self.claim())
        if self.cap and lapsed:
            store.applier.apply([], lapsed)
        requests = [store.request(body) for body, _ in moves]
        if rng.random() < 0.1:
            with failing_disk(store.db, rng.randrange(60)):
                store.applier.apply(requests, lapsed)
        answers = store.applier.apply(requests, lapsed).answers
        for (_, check), answer in zip(moves, answers, strict=True):
            check(answer)
        if rng.random() < 0.3:  # The bus repeats what it likes.
            store.applier.apply([each for each in requests if each.body.kind != "claim"])


@pytest.mark.parametrize("seed", range(6))
def test_any_traffic_gets_what_a_simple_model_gives(store, time, seed):
    rng, cap = random.Random(seed), [None, 1, 2][seed % 3]
    model = Model(store, time, rng, cap)
    restart(store, cap)
    for _ in range(200):
        time.skip(rng.choice([0.001, 0.07, 0.3]))
        if rng.random() < 0.05:
            restart(store, cap)
        model.play_a_batch()
        able = model.claimable()
        assert bool(backlog.ready(store.db, 64)) == bool(backlog.fronts(store.db)) == bool(able)
        assert not [row for sql in invariants.QUERIES for row in database.rows(store.db, sql)]
    assert min(model.seen[kind] for kind in ("admitted", "waited", "held back")) > 10


@pytest.mark.parametrize("size", [1, 7, 150])
def test_more_tenants_than_a_page_of_lines_take_strict_turns(store, size):
    tenants = [f"t{n}" for n in range(70)]
    for tenant in tenants:
        fill(store, tenant, 3)
    claims = [store.request(m.Claim(f"c{n}", "default")) for n in range(210)]
    batches = [claims[at : at + size] for at in range(0, len(claims), size)]
    served = [grant.tenant for some in batches for grant in store.applier.apply(some).answers]
    assert served == tenants * 3


@pytest.mark.parametrize("cap", [None, 2])
def test_a_tenant_s_one_run_is_next_and_costs_the_same_behind_any_backlog(store, cap):
    restart(store, cap)

    def work_of_a_turn(name):
        steps = []
        store.send(store.claim().event(DONE, m.Complete(None)))
        run_id = store.submit(tenant=name)
        store.db.set_progress_handler(lambda: bool(steps.append(1)), 10)
        assert backlog.ready(store.db, 64)
        held = store.claim()
        store.db.set_progress_handler(None)
        assert held.grant.run_id == run_id
        return len(steps)

    fill(store, "big", 100)
    short = work_of_a_turn("first")
    request = {"script": [CALL], "tenant": "big"}
    store.send(m.Submit([m.Submission(f"more-{n}", request) for n in range(3000)]))
    assert work_of_a_turn("second") < 1.5 * short


def test_a_waiting_call_holds_no_claim_keeps_its_place_and_makes_no_attempt(store, time):
    limit = m.Limit.of("tool:any", "1/m", None)
    _, second, third = (store.submit() for _ in range(3))
    store.send(start(store, limit).event(DONE, m.Complete(None)))
    assert start(store, limit) is start(store, limit) is None
    assert (backlog.live_claims(store.db), backlog.ready(store.db, 64)) == ([], {})
    assert store.run(second)["waitingFor"]["type"] == "limit"
    assert 60 <= store.applier.seconds_until_due() <= 60.5
    for run_id in second, third:
        time.skip(60.5)
        grant = start(store, limit).grant
        assert (grant.run_id, grant.attempt, store.claim()) == (run_id, 1, None)
    types = [event["type"] for event in store.events(third)]
    assert types == ["run.queued", "run.started", "run.waiting", "tool.call"]


def test_a_shorter_period_frees_the_starts_of_the_longer_one(store, time):
    fill(store, "a", 4)
    assert all(start(store, m.Limit.of("gate", "3/h", None)) for _ in range(3))
    assert not start(store, m.Limit.of("gate", "2/s", None))
    time.skip(1.1)
    assert start(store, m.Limit.of("gate", "2/s", None))


def test_a_rate_counts_a_call_whose_permit_is_older_than_it(store):
    fill(store, "a", 3)
    before, after = m.Limit.of("gate", None, 1), m.Limit.of("gate", "1/h", 1)
    first = start(store, before)
    assert not start(store, before)
    store.send(first.event(DONE, m.Complete(None)))
    started = []
    for _ in range(3):
        if held := start(store, after):
            started.append(store.send(held.event(DONE, m.Complete(None))))
    assert len(started) == 1


def test_a_timeout_counts_from_the_start_over_a_restart_and_again_from_a_resume(store, time):
    run_id = store.submit(timeoutSeconds=10)
    for _ in range(2):
        time.skip(100)
        held = store.claim()
        store.send(held.event(None, m.TryAgain(ERROR, 3600, False)))
        time.skip(9)
        store.restart()
        assert store.applier.seconds_until_due() == pytest.approx(1, abs=0.01)
        assert store.run(run_id)["status"] == "running"
        time.skip(1.01)
        assert store.run(run_id)["error"]["code"] == "run.timed_out"
        store.send(m.Resume(run_id))


def test_runs_that_time_out_give_up_their_permits_and_their_places(store, time):
    limit = m.Limit("gate", concurrency=1)
    late = [store.submit(timeoutSeconds=5) for _ in range(2)]
    patient = store.submit()
    held = start(store, limit)
    assert start(store, limit) is start(store, limit) is None
    time.skip(5)
    assert {store.run(run_id)["error"]["code"] for run_id in late} == {"run.timed_out"}
    assert store.send(held.event(DONE)) == m.Fenced()
    assert start(store, limit).grant.run_id == patient


@pytest.mark.parametrize("text", ["5/s", " 5 / S\r\n"])
def test_a_rate_may_have_spaces_and_capitals(text):
    assert parse_rate(text) == (5, 1)


@pytest.mark.parametrize("text", ["", "5", "0/s", "0.5/s", "5/d", "5/sec", "5/\u017f", 5])
def test_any_other_rate_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match='such as "5/s"'):
        parse_rate(text)
