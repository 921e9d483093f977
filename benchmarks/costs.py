"""Costs that must not follow a size, by processor time, at one size and at 100 times that."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import product
from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.sizes import Sizes
from benchmarks.workload import require
from stepwell_store.apply.applier import Applier
from stepwell_store.apply.batch import Policy
from stepwell_store.db import database
from stepwell_store.protocol import clock
from stepwell_store.protocol import messages as m
from stepwell_store.read import idle, queries, runs

Action = Callable[[], object]
_SCRIPT = [work.call("any")]
_SEARCHES = 20


class Store(ExitStack):
    """A store without a server. It does not sync, as only processor time is measured."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.db = self.enter_context(database.open_writer(path))
        self.db.pragma("synchronous", "off")
        self.applier = Applier(self.db, Policy(10, work.MIB))
        self.names = map("n{}".format, count())

    def send(self, *bodies: m.Body) -> None:
        deadline = clock.now() + 3600 * clock.SECOND
        requests = [m.Request(next(self.names), "bench", body, deadline) for body in bodies]
        for answer in self.applier.apply(requests).answers:
            require(isinstance(answer, m.Receipt | m.Grant), f"the answer {answer}")

    def thread(self, fork_from: str | None = None) -> str:
        self.send(m.CreateThread(name := next(self.names), fork_from=fork_from))
        return name

    def run(self, thread: str, changes: Sequence[m.FileChange]) -> str:
        """A run of one step."""
        name = next(self.names)
        self.send(m.Submit([m.Submission(name, {"script": _SCRIPT, "threadId": thread})]))
        self.send(m.Claim(name, m.DEFAULT_QUEUE))
        event = partial(m.WriteEvent, m.step_id(name, 1), 1, name)
        self.send(event(None, m.Begin("any", {})))
        self.send(event(m.Outcome("any", None, writes=list(changes)), m.Complete(None)))
        return name

    def fill(self, thread: str, paths: list[str]) -> str:
        for first in range(0, len(paths), 1000):
            run = self.run(thread, [_write(path) for path in paths[first : first + 1000]])
        return run

    def list_files(self, run: str, glob: str | None, total: int) -> None:
        found: Any = queries.answer(self.db, m.ListFiles(run, glob, 0, 100))
        require((len(found.entries), found.total) == (min(total, 100), total), "the listing")


def _write(path: str) -> m.Write:
    return m.Write(path, "text", "text/plain")


def _among_deleted(store: Store, size: int) -> Action:
    run = store.run(thread := store.thread(), [_write("live")])
    for first in range(0, size, 1000):
        store.fill(thread, paths := [f"tmp/{n}" for n in range(first, min(first + 1000, size))])
        run = store.run(thread, [m.Delete(path) for path in paths])
    return partial(store.list_files, run, None, 1)


def _prune_again(store: Store, size: int) -> Action:
    for first in range(0, size, 200):
        names = [next(store.names) for _ in range(min(200, size - first))]
        store.send(*map(m.CreateThread, names), *map(m.DeleteThread, names))
    store.thread()

    def search() -> None:
        found, after = idle.page(store.db, 0, clock.now())
        require((len(found), after) == (1, None), "the idle workspaces")

    return search


def _step_in_a_fork(store: Store, depth: int) -> Action:
    run = store.fill(thread := store.thread(), [f"src/{n}" for n in range(200)])
    for level in range(depth):
        run = store.run(thread := store.thread(run), [_write(f"levels/{level}")])
    return lambda: store.run(thread, [_write("src/0"), _write(f"new/{next(store.names)}")])


def _fork(store: Store, size: int) -> Action:
    return partial(store.thread, store.fill(store.thread(), [f"src/{n}" for n in range(size)]))


def _by_metadata(keys: tuple[str, str], store: Store, size: int) -> Action:
    for first in range(0, size, 1000):
        requests = (
            {"script": _SCRIPT, "metadata": {"env": "prod", "n": n or "rare"}}
            for n in range(first, min(first + 1000, size))
        )
        store.send(m.Submit([m.Submission(next(store.names), request) for request in requests]))
    wanted = runs.Filter(metadata={key: {"env": "prod", "n": "rare"}[key] for key in keys})
    return lambda: require(len(runs.page(store.db, wanted, 2**62, 100)[0]) == 1, "the runs")


def _notes_in_a_fork(store: Store, size: int) -> Action:
    paths = [f"src/{n % 100}/{n}.py" for n in range(size)] + [f"{n}.md" for n in range(10)]
    fork = store.thread(store.fill(store.thread(), paths))
    return partial(store.list_files, store.run(fork, [_write("new.md")]), "*.md", 11)


class Case(NamedTuple):
    name: str
    size: Callable[[Sizes], int]
    prepare: Callable[[Store, int], Action]


CASES = (
    Case("listing one file among {:,} deleted paths", lambda s: s.files, _among_deleted),
    Case("prune's search past {:,} deleted threads", lambda s: s.files, _prune_again),
    Case("a run of one step, {:,} forks deep", lambda _: 200, _step_in_a_fork),
    Case("forking {:,} files", lambda s: s.fork_files, _fork),
    Case(
        "a rare key, then a common one, among {:,} runs",
        lambda s: s.files * 2,
        partial(_by_metadata, ("n", "env")),
    ),
    Case(
        "a common key, then a rare one, among {:,} runs",
        lambda s: s.files * 2,
        partial(_by_metadata, ("env", "n")),
    ),
    Case("listing `*.md` in a fork of {:,} files", lambda s: s.fork_files, _notes_in_a_fork),
)


def costs(sizes: Sizes) -> Iterator[Figure]:
    for case in CASES:
        both = case.size(sizes), max(case.size(sizes) // 100, 1)
        with product.scratch() as folder, ExitStack() as stack:
            stores = [stack.enter_context(Store(folder / f"{size}.db")) for size in both]
            actions = map(case.prepare, stores, both)
            large, small = work.in_turn(sizes.samples, _processor_ms, *actions)
        yield Figure(case.name.format(both[0]), "ms", large, ("under", 2), f"{both[1]:,}", small)
    yield _last_page(sizes)


def _processor_ms(action: Action) -> float:
    started = time.process_time()
    action()
    return (time.process_time() - started) * 1000


def _last_page(sizes: Sizes) -> Figure:
    """Over HTTP, by the server's processor time, which is too coarse for a single request."""
    both = sizes.files, max(sizes.files // 100, 2)
    with product.scratch() as folder:
        with Store(folder / "seed.db") as store:
            threads = [store.thread(), store.thread()]
            for thread, size in zip(threads, both, strict=True):
                store.fill(thread, [f"{n:07}.txt" for n in range(size)])
        with product.running("embedded", "--db", folder / "seed.db") as app:

            def last_page(thread: str, size: int) -> Action:
                search = partial(app.read, f"/v1/threads/{thread}/workspace/search", pattern="x")
                left = min(100, size // 2)
                cursor = search(offset=size - left - 1, limit=1)["nextCursor"]
                return lambda: require(len(search(cursor=cursor)["matches"]) == left, "the page")

            def server_ms(action: Action) -> float:
                started, searches = sum(app.api.cpu_times()[:2]), 0
                while searches < _SEARCHES or sum(app.api.cpu_times()[:2]) == started:
                    action()
                    searches += 1
                return float(sum(app.api.cpu_times()[:2]) - started) * 1000 / searches

            large, small = work.in_turn(sizes.rounds, server_ms, *map(last_page, threads, both))
    name = f"the last page of a search of {both[0]:,} files"
    return Figure(name, "ms", large, ("under", 2), f"{both[1]:,}", small)
