"""The project of these tests. A tool's own assertions fail its step."""

import asyncio
import csv
import gzip
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

from stepwell import Context, StepwellError, ToolError, Workflow, tool, workflow

MIB = 2**20


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def log(lines):
    return "\ufeff" + "".join(f"line {n} é {'.' * 80}\r\n" for n in range(1, lines + 1))


def code_of(function, *arguments):
    try:
        function(*arguments)
    except StepwellError as error:
        return error.code
    return None


def with_pandas(open):
    import numpy
    import pandas

    frame = pandas.DataFrame({"n": numpy.random.default_rng(1).integers(2**62, size=140_000)})
    frame.loc[:9, "name"] = "é"
    for write, read, rows in ("w", "r", 50), ("wb", "rb", 60_000):
        with open("t.csv", write) as file:
            frame[:rows].to_csv(file, index=False)
        with open("t.csv", read) as file:
            pandas.testing.assert_frame_equal(pandas.read_csv(file), frame[:rows])
    with open("t.parquet", "wb") as file:
        frame.to_parquet(file)
    with open("t.parquet") as file:
        pandas.testing.assert_frame_equal(pandas.read_parquet(file), frame)
    with open("t.npy", "wb") as file:
        numpy.save(file, frame["n"].to_numpy())
    with open("t.npy") as file:
        assert (numpy.load(file) == frame["n"]).all()


def with_pillow(open):
    from PIL import Image

    image = Image.frombytes("RGB", (640, 600), noise(1, 640 * 600 * 3))
    pages = {"save_all": True, "append_images": [image]}
    for path, kind, options in [
        ("i.png", "PNG", {"compress_level": 0}),
        ("i.jpg", "JPEG", {}),
        ("i.tif", "TIFF", {}),
        ("lzw.tif", "TIFF", {"compression": "tiff_lzw"}),
        ("pages.tif", "TIFF", pages),
    ]:
        with open(path, "wb") as file:
            image.save(file, **options)
        image.save(expected := BytesIO(), kind, **options)
        with open(path) as file, Image.open(file) as read:
            assert (read.format, read.tobytes()) == (kind, Image.open(expected).tobytes())
            assert getattr(read, "n_frames", 1) == 1 + (options is pages)


def with_archives(open):
    data = noise(2, 3 * MIB)
    with open("a.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("big", data)
        archive.writestr("small", "é", zipfile.ZIP_DEFLATED)
    with open("a.zip") as file, zipfile.ZipFile(file) as archive:
        assert (archive.read("small").decode(), archive.read("big")) == ("é", data)
    member = tarfile.TarInfo("big")
    member.size = len(data)
    with open("a.tar", "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(member, BytesIO(data))
    with open("a.tar") as file, tarfile.open(fileobj=file) as archive:
        assert archive.extractfile("big").read() == data
    with open("a.gz", "wb") as file, gzip.open(file, "wb", 0) as packed:
        packed.write(data)
    with open("a.gz") as file, gzip.open(file) as packed:
        assert packed.read() == data


def with_text(open):
    rows = [["é", "two\r\nlines"]] * 3
    with open("r.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    with open("r.csv", "r", newline="") as file:
        assert list(csv.reader(file)) == rows
    with open("r.json", "w") as file:
        json.dump(rows, file, ensure_ascii=False)
    for mode in "r", "rb":
        with open("r.json", mode) as file:
            assert json.load(file) == rows


def with_a_subprocess(open):
    for mode, around in ("wb", b"|"), ("w", "|"):
        with open("out.txt", mode) as file:
            file.write(around)
            command = [sys.executable, "-SI", "-c", f"print('x' * {2 * MIB})"]
            subprocess.run(command, stdout=file, check=True)
            file.write(around)
        with open("out.txt") as file:
            assert file.read() == b"|" + b"x" * 2 * MIB + b"\n|"


@tool
def use_libraries(ctx: Context) -> dict[str, str]:
    for use in with_pandas, with_pillow, with_archives, with_text, with_a_subprocess:
        use(ctx.artifacts.open)
    return {file.path: file.content_hash for file in ctx.artifacts.list()}


@tool
def make(ctx: Context, path: str, size: int = 2 * MIB, executable: bool | None = None) -> None:
    with ctx.artifacts.open(path, "wb", executable=executable) as file:
        file.write(noise(path, size))


@tool
def make_log(ctx: Context, lines: int) -> None:
    with ctx.artifacts.open("big.log", "w") as file:
        file.write(log(lines))


@tool
def hash_of(ctx: Context, path: str, version: int | None = None) -> str:
    with ctx.artifacts.open(path, version=version) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@tool
def shuffle(ctx: Context) -> str:
    make(ctx, "first", executable=True)
    make(ctx, "gone")
    ctx.artifacts.move("first", "moved")
    ctx.artifacts.delete("gone")
    return hash_of(ctx, "moved")


@tool(approval="changes")
def propose(ctx: Context) -> str:
    return shuffle(ctx)


@tool
def go_wrong(ctx: Context, how: str) -> None:
    make(ctx, f"whole-{how}")
    file = ctx.artifacts.open("part", "wb")
    file.write(b"begun")
    if how == "raise":
        raise ToolError("No.", code="test.refused")
    if how == "limit":
        with file:
            subprocess.run(["head", "-c", "50000000", "/dev/zero"], stdout=file, check=True)


_KEPT = []


@tool
def keep(ctx: Context) -> None:
    make(ctx, "kept")
    _KEPT[:] = ctx.artifacts, ctx.artifacts.open("kept"), ctx.artifacts.open("late", "wb")
    raise ToolError("No.")


@tool
def use_kept() -> list[str | None]:
    files, reader, writer = _KEPT
    uses = (files.open, "x", "wb"), (reader.read,), (writer.write, b"x"), (writer.close,)
    return [code_of(*use) for use in uses]


@tool
def fork(ctx: Context) -> int:
    make(ctx, "in")
    with ctx.artifacts.open("in") as source, ctx.artifacts.open("out", "wb") as target:
        target.write(b"a" * MIB)
        target.write(b"b")
        if not (child := os.fork()):
            codes = {code_of(source.read), code_of(target.write, b"child"), code_of(target.close)}
            sys.exit(7 if codes == {"step.forked_child"} else 1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        target.write(b"c")
    return status


@tool
def use_threads(ctx: Context) -> list[str]:
    barrier = threading.Barrier(4, timeout=30)

    def work(name):
        barrier.wait()
        make(ctx, name)
        for _ in range(200):
            shared.write(name.encode() * 500)
        return hash_of(ctx, name)

    with ctx.artifacts.open("shared", "wb") as shared, ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, "abcd"))


@tool
async def copy_async(ctx: Context, path: str) -> str:
    def copy():
        with ctx.artifacts.open(path) as source, ctx.artifacts.open("copy", "wb") as target:
            shutil.copyfileobj(source, target)

    await asyncio.to_thread(copy)
    make(ctx, "on-the-loop")
    return hash_of(ctx, "copy")


@tool
def shell(ctx: Context, command: str) -> str:
    with ctx.artifacts.checkout(write_back="**", gitignore=True) as folder:
        return subprocess.check_output(command, shell=True, cwd=folder, text=True)


@workflow
async def gather(wf: Workflow) -> list[str]:
    child = await wf.spawn(make, path="child", executable=True)
    await child.result()
    await wf.call(propose)
    return [await wf.call(hash_of, path=path) for path in ("child", "moved")]
