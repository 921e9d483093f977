"""What forking and pruning cost."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.growth import READS, seed_large
from benchmarks.product import running
from benchmarks.sizes import Sizes
from benchmarks.workload import MIB, SIZE, require


def forks(sizes: Sizes) -> Iterator[Figure]:
    with running("embedded") as app:
        run = work.seed(app, root := work.new_thread(app), sizes.fork_files, SIZE)
        times = [work.ms(work.new_thread, app, forkFrom=run) for _ in range(sizes.samples)]
        name = f"a fork of {sizes.fork_files:,} files"
        yield Figure(name, "ms", times, ("under", 100), statistic="worst")
        for _ in range(10):
            deep = work.new_thread(app, forkFrom=run)
            run = work.seed(app, deep, 10, SIZE)
        bases = [f"/v1/threads/{thread}/workspace" for thread in (deep, root)]
        require(app.read(f"{bases[0]}/files")["total"] == sizes.fork_files, "the fork's files")
        stored = app.get(f"{bases[0]}/{READS['an export']}").content
        require(stored == work.content(f"{root}/50"), "the fork's inherited bytes")
        for what, route in READS.items():
            routes = [f"{base}/{route}" for base in bases]
            far, near = work.in_turn(sizes.samples, partial(work.fetch_ms, app), *routes)
            yield Figure(f"{what}, ten forks deep", "ms", far, ("under", 2), "no fork", near)


def prune(sizes: Sizes) -> Iterator[Figure]:
    """Space is freed after the answer, so commits are timed until the file has shrunk."""
    with running("embedded") as app:
        seed_large(app, thread := work.new_thread(app), sizes.workspace_mib)
        left, started = sizes.workspace_mib * MIB / 100 + MIB, time.perf_counter()
        require(app.db.stat().st_size > left, "there is too little to prune")
        with work.sampling(partial(work.ms, work.new_thread, app), 0.005) as delays:
            require(thread in app.create("/v1/prune", olderThan=0)["threads"], "nothing was pruned")
            while app.db.stat().st_size > left:
                require(time.perf_counter() - started < work.PATIENCE, "the file did not shrink")
                time.sleep(0.05)
            elapsed = time.perf_counter() - started
            time.sleep(sizes.seconds / 2)  # The log is emptied last, which may delay a commit too.
    name = f"a commit while {sizes.workspace_mib:,} MiB is pruned"
    yield Figure(name, "ms", delays, ("at most", 200), statistic="worst")
    yield Figure("until the disk has the space back", "s", [elapsed])
