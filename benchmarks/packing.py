"""What packing saves, against git, and what it costs."""

import base64
import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import apsw

from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.product import HERE, Stepwell, running, scratch
from benchmarks.sizes import Sizes
from benchmarks.workload import MIB, require

_SOURCES = "store", "worker", "api", "stepwell", "tests"


def edits(sizes: Sizes) -> Iterator[Figure]:
    texts, script = _edits(200_000, sizes.edits)
    with running("embedded") as app:
        thread, empty = work.new_thread(app), packed_bytes(app)
        work.execute(app, script, thread)
        ours = packed_bytes(app) - empty
        allowed = _pack_of_versions(texts) + 1000 * sizes.edits
        name, versus = f"{sizes.edits:,} edits of a 200 KB file", "git's pack and 1 KB a step"
        yield Figure(name, "MB", [ours / 1e6], ("at most", 1), versus, [allowed / 1e6])
        yield _deepest_read(app, thread, texts, sizes)
        texts, script = _edits(1_000_000, sizes.edits // 4)
        work.execute(app, script, thread := work.new_thread(app))
        yield _deepest_read(app, thread, texts, sizes)


def _deepest_read(app: Stepwell, thread: str, texts: list[str], sizes: Sizes) -> Figure:
    """Against a file of that size which does not compress, and so stays as it is."""
    size, route = len(texts[0].encode()), f"/v1/threads/{thread}/workspace/exports?path="
    noise = base64.b64encode(random.Random(0).randbytes(size)).decode()
    work.execute(app, [_write("noise.bin", {"encoding": "base64", "data": noise})], thread)
    packed_bytes(app)
    for number, text in enumerate(texts, 1):
        require(app.get(f"{route}source.py&version={number}").text == text, f"version {number}")
    deepest = max(range(len(texts)), key=int.bit_count) + 1
    routes = f"{route}source.py&version={deepest}", f"{route}noise.bin&version=1"
    packed, plain = work.in_turn(sizes.samples, partial(work.fetch_ms, app), *routes)
    name = f"exporting the deepest of {len(texts):,} versions of {size / 1000:,.0f} KB"
    return Figure(name, "ms", packed, ("at most", 3), "an unpacked one", plain)


def _edits(size: int, number: int) -> tuple[list[str], list[dict[str, Any]]]:
    """Every version of a file of real source, and the steps that make them."""
    files = [path for name in _SOURCES for path in sorted((HERE.parent / name).rglob("*.py"))]
    source = b"".join(map(Path.read_bytes, files))[:size].decode(errors="ignore")
    rng, texts, script = random.Random(0), [source], [_write("source.py", source)]
    while len(texts) <= number:
        old = rng.choice(texts[-1].splitlines(keepends=True))
        if texts[-1].count(old) == 1:
            new = f"{old.rstrip()}  # {rng.getrandbits(32):x}\n"
            texts.append(texts[-1].replace(old, new))
            script.append(work.call("edit_file", path="source.py", old=old, new=new))
    return texts, script


def _pack_of_versions(texts: list[str]) -> int:
    """With a commit for each."""
    commit = b"commit refs/heads/main\ncommitter a <a@example.com> %d +0000\ndata 4\nEdit\n"
    commit += b"M 100644 inline source.py\ndata %d\n%b\n"
    stream = b"".join(commit % (n, len(t), t) for n, t in enumerate(map(str.encode, texts)))
    with scratch() as folder:
        _git(folder, "init", "--bare", "--initial-branch=main")
        _git(folder, "fast-import", given=stream)
        return _pack(folder)


def repository(_: Sizes, folder: Path = HERE.parent) -> Iterator[Figure]:
    """Each commit on the first-parent line is a run."""
    commits = _git(folder, "rev-list", "--first-parent", "--reverse", "HEAD").decode().split()
    with running("embedded") as app:
        thread = work.new_thread(app)
        for commit in commits:
            if script := list(_steps_of(app, folder, commit)):
                work.execute(app, script, thread)
        packed_bytes(app)
        content = _ask(app, "SELECT sum(length(data)) FROM blobs")
        pages = _ask(
            app,
            """SELECT sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name)
            WHERE tbl_name IN ('blobs', 'chunks')""",
        )
    name, pack = f"the content of this repository's {len(commits):,} commits", [_pack(folder) / 1e6]
    yield Figure(name, "MB", [content / 1e6], ("at most", 1.5), "git's pack", pack)
    yield Figure(
        "with its pages' gaps, hashes and indexes", "MB", [pages / 1e6], None, "git's pack", pack
    )


def _steps_of(app: Stepwell, folder: Path, commit: str) -> Iterator[dict[str, Any]]:
    flags = "--format=", "--raw", "-z", "--no-renames", "--no-abbrev", "--first-parent"
    fields = _git(folder, "show", *flags, commit).decode().split("\0")
    changes = [(*line.split(), path) for line, path in zip(fields[::2], fields[1::2], strict=False)]
    if gone := [path for old, *_, status, path in changes if status == "D" and old[1:4] == "100"]:
        yield {"type": "artifact.delete", "paths": gone}
    for _, mode, _, name, _, path in changes:
        if mode.startswith("100"):  # Not a link, nor a submodule.
            upload = app.post("/v1/uploads", content=_git(folder, "cat-file", "blob", name)).json()
            file = {"path": path, "uploadId": upload["uploadId"], "executable": mode == "100755"}
            yield {"type": "artifact.write", "files": [file]}


def meanwhile(sizes: Sizes) -> Iterator[Figure]:
    """The backlog is a large text that has just been written."""
    numbers = count()

    def rate(has_backlog: bool) -> float:
        packed_bytes(app)
        if has_backlog:
            text = base64.encodebytes(os.urandom(sizes.upload_mib * MIB))
            app.put(f"/v1/threads/{thread}/workspace/files/a.txt", content=text).raise_for_status()
            saved = _metric(app, "packing_saved_bytes_total")
            _until(lambda: _metric(app, "packing_saved_bytes_total") > saved)
        names = [f"{next(numbers)}" for _ in range(sizes.runs)]
        started = time.perf_counter()
        work.drain(app, work.submit(app, [*map(work.request, names)])[-1])
        elapsed = time.perf_counter() - started
        waiting = _metric(app, "unpacked_events")
        require(not has_backlog or waiting > sizes.runs * work.STEPS * 3, "packing ended early")
        return sizes.runs * work.STEPS / elapsed

    with running("embedded") as app:
        thread = work.new_thread(app)
        busy, idle = work.in_turn(sizes.rounds, rate, True, False)
    name = "steps while a backlog is packed"
    yield Figure(name, "steps/s", busy, ("at least", 0.9), "with none", idle)


def packed_bytes(app: Stepwell) -> int:
    """The size of the database, once packing has caught up and its free pages are gone."""
    free = "SELECT * FROM pragma_freelist_count"
    _until(lambda: not (_metric(app, "unpacked_events") or _ask(app, free)))
    return _ask(app, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


def _until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + work.PATIENCE
    while not holds():
        require(time.monotonic() < deadline, "packing did not get on")
        time.sleep(0.05)


def _metric(app: Stepwell, name: str) -> float:
    _, _, rest = app.get("/metrics").text.partition(f"\nstepwell_{name} ")
    return float(rest.partition("\n")[0] or 0)


def _ask(app: Stepwell, sql: str) -> int:
    with closing(apsw.Connection(str(app.db), flags=apsw.SQLITE_OPEN_READONLY)) as db:
        return int(db.execute(sql).get)


def _write(path: str, content: object) -> dict[str, Any]:
    return {"type": "artifact.write", "files": [{"path": path, "content": content}]}


def _pack(folder: Path) -> int:
    """Packed afresh with git's default settings. It has commits and trees, and no index."""
    objects = _git(folder, "rev-list", "--first-parent", "--objects", "HEAD")
    flags = "--stdout", "--no-reuse-delta", "--delta-base-offset"
    return len(_git(folder, "pack-objects", *flags, given=objects))


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout
