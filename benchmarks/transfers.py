"""What large files cost on their way in and out."""

import base64
import hashlib
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count

from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.load import NAMES
from benchmarks.packing import packed_bytes
from benchmarks.product import HERE, Stepwell, peak_of, running
from benchmarks.sizes import Sizes
from benchmarks.workload import MIB, SIZE, require

_PROJECT = "--project", HERE / "stream_project"
_INVERSE = bytes(range(255, -1, -1))
_STAMP_BYTES = 32 * 1024


def transfer(sizes: Sizes) -> Iterator[Figure]:
    for mode, where in NAMES.items():
        with running(mode, *_PROJECT) as app:
            yield from _transfer(app, sizes.file_mib, where)


def _transfer(app: Stepwell, mib: int, where: str) -> Iterator[Figure]:
    expected, found, numbers = hashlib.sha256(), hashlib.sha256(), count()
    for block in _blocks(0, mib):
        expected.update(block.translate(_INVERSE))

    def small_run() -> float:
        step = work.call("note", text=f"{next(numbers)}" * 100)
        return work.ms(work.execute, app, [step])

    small_run()
    before = {each: each.memory_info().rss for each in app.processes()}
    thread, started = work.new_thread(app), time.perf_counter()
    with work.sampling(small_run, 0.02) as delays:
        _put(app, thread, "in.bin", _blocks(0, mib), mib * MIB)
        work.execute(app, [work.call("invert", source="in.bin", target="out.bin")], thread)
        with app.stream("GET", f"/v1/threads/{thread}/workspace/exports?path=out.bin") as answer:
            for data in answer.iter_raw():
                found.update(data)
    elapsed = time.perf_counter() - started
    require(found.digest() == expected.digest(), "the hash of the export")
    yield Figure(f"{mib:,} MiB in, through a tool and out, {where}", "s", [elapsed])
    growth = [(peak_of(each) - rss) / 1e6 for each, rss in before.items()]
    yield Figure("the growth of a process", "MB", growth, ("at most", 200), statistic="worst")
    name = "a run of one small step meanwhile"
    yield Figure(name, "ms", delays, ("at most", 100), statistic="99th percentile")


def uploads(sizes: Sizes) -> Iterator[Figure]:
    for mode, where in NAMES.items():
        with running(mode) as app:
            ours, plain = _rates(app, sizes)
        name = f"an upload of {sizes.upload_mib:,} MiB, {where}"
        yield Figure(name, "MB/s", ours, ("at least", 0.5), "a plain file", plain)
    with running("embedded") as app:
        yield from _rewrite_and_ranges(app, sizes)


def _rates(app: Stepwell, sizes: Sizes) -> list[list[float]]:
    thread, size, numbers = work.new_thread(app), sizes.upload_mib * MIB, count()

    def to_store(name: str, blocks: list[bytes]) -> None:
        _put(app, thread, name, blocks, size)

    def to_file(name: str, blocks: list[bytes]) -> None:
        hashed = hashlib.sha256()
        with (app.folder / name).open("wb") as file:
            for block in blocks:
                hashed.update(block)
                file.write(block)
            file.flush()
            os.fsync(file.fileno())

    def rate(write: Callable[[str, list[bytes]], None]) -> float:
        blocks = list(_blocks(number := next(numbers), sizes.upload_mib))
        milliseconds = work.ms(write, f"{number}.bin", blocks)
        packed_bytes(app)  # The look that packing takes at the file must not slow the other side.
        return size / 1000 / milliseconds

    return work.in_turn(sizes.rounds, rate, to_store, to_file)


def _rewrite_and_ranges(app: Stepwell, sizes: Sizes) -> Iterator[Figure]:
    rng, thread = random.Random(0), work.new_thread(app)
    text = base64.encodebytes(os.urandom(sizes.text_mb * 10**6 * 57 // 77))
    _put(app, thread, "a.txt", [text], len(text))
    before, middle = packed_bytes(app), text.index(b"\n", len(text) // 2) + 1
    text = b"".join([text[:middle], b"One more line.\n", text[middle:]])
    _put(app, thread, "a.txt", [text], len(text))
    name = f"{sizes.text_mb:,} MB written again with a line inserted, added"
    yield Figure(name, "MB", [(packed_bytes(app) - before) / 1e6], ("under", 2))

    def read(tenth: int) -> float:
        start = rng.randrange(len(text) * tenth // 10, len(text) * (tenth + 1) // 10 - SIZE)
        headers, began = {"range": f"bytes={start}-{start + SIZE - 1}"}, time.perf_counter()
        answer = app.get(f"/v1/threads/{thread}/workspace/exports?path=a.txt", headers=headers)
        elapsed = time.perf_counter() - began
        require(answer.content == text[start : start + SIZE], f"the range from {start}")
        return elapsed * 1000

    first, *others = work.in_turn(sizes.samples, read, 0, 5, 9)
    for place, times in zip(("the middle", "the last tenth"), others, strict=True):
        name = f"4 KiB from {place} of that file"
        yield Figure(name, "ms", times, ("under", 1.2), "its first tenth", first)


def _blocks(seed: int, mib: int) -> Iterator[bytes]:
    """Bytes that neither compress nor share a chunk, and are quick to make."""
    block = bytearray(random.Random(seed).randbytes(MIB))
    for number in range(mib):
        for at in range(0, MIB, _STAMP_BYTES):
            block[at : at + 4] = number.to_bytes(4)
        yield bytes(block)


def _put(app: Stepwell, thread: str, path: str, blocks: Iterable[bytes], size: int) -> None:
    route, headers = f"/v1/threads/{thread}/workspace/files/{path}", {"content-length": str(size)}
    answer = app.put(route, content=iter(blocks), headers=headers)
    require(answer.status_code == 202, answer.text)
    written = work.wait(app, answer.json()["runId"])["output"]["files"][0]
    require(written["sizeBytes"] == size, f"the size of {path}")
