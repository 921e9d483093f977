"""The writer alone: encoded requests are taken off its inbox, applied, synced and answered."""

import time
from collections.abc import Iterator

from benchmarks import product
from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.sizes import Sizes
from benchmarks.workload import SIZE, STEPS, require
from stepwell_store.apply.applier import Applier
from stepwell_store.apply.batch import Policy
from stepwell_store.db import database
from stepwell_store.protocol import clock
from stepwell_store.protocol import messages as m
from stepwell_store.read import runs, workspaces
from stepwell_worker.bus import wire
from stepwell_worker.bus.local import LocalBus
from stepwell_worker.writer.inbox import Inbox


def ceiling(sizes: Sizes) -> Iterator[Figure]:
    for slots in (64, 256):
        rates = [_rate(sizes.runs * 2, slots) for _ in range(sizes.rounds)]
        yield Figure(f"the writer alone, {slots} steps a commit", "steps/s", rates)
    yield Figure("what that keeps busy, if a tool takes 100 ms", "slots", [r / 10 for r in rates])


def _rate(count: int, slots: int) -> float:
    names = [f"run-{n}" for n in range(count)]
    batches = [b for at in range(0, count, slots) for b in _batches(names[at : at + slots])]
    bus = LocalBus()
    with product.scratch() as folder, database.open_writer(folder / "stepwell.db") as db:
        inbox, applier = Inbox(bus, "writes"), Applier(db, Policy(10, work.MIB))
        started = time.perf_counter()
        for batch in batches:
            for data in batch:
                bus.send("writes", data)
            while requests := inbox.take(0):
                inbox.answer(zip(requests, applier.apply(requests).answers, strict=True), "events")
        elapsed = time.perf_counter() - started
        for name in names:
            files = workspaces.of_run(db, name).snapshot.file_count(db)
            require((runs.get(db, name)["status"], files) == ("completed", STEPS), name)
    return count * STEPS / elapsed


def _batches(names: list[str]) -> Iterator[list[bytes]]:
    """All that the API and the workers send for these runs, as they move in step."""
    submit = m.Submit([m.Submission(name, work.request(name)) for name in names])
    yield [wire.encode(m.Request(names[0], "api", submit, clock.now() + 3600 * clock.SECOND))]
    for turn, bodies in enumerate(zip(*map(_life, names), strict=True)):
        pairs = zip(names, bodies, strict=True)
        yield [wire.encode(m.Request(f"{name}-{turn}", "worker", body)) for name, body in pairs]


def _life(name: str) -> Iterator[m.Body]:
    begins = [m.Begin("produce", step["arguments"]) for step in work.request(name)["script"]]
    result = {"sizeBytes": SIZE}
    yield m.Claim(name, m.DEFAULT_QUEUE)
    yield m.WriteEvent(m.step_id(name, 1), 1, name, None, begins[0])
    for n, then in enumerate([*begins[1:], m.Complete(result)]):
        write = m.Write(f"{n}.bin", work.content(f"{name}/{n}"), "application/octet-stream")
        outcome = m.Outcome("produce", result, writes=[write])
        yield m.WriteEvent(m.step_id(name, n + 1), 1, name, outcome, then)
