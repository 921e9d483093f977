"""The tools of the test project. Copied there as tools.py; the tests never import them.

A `probe` argument is the folder of a `tests.support.probe.Probe`.
"""

import asyncio
import contextlib
import dataclasses
import datetime
import decimal
import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import pydantic

from stepwell import Client, Context, Retry, StepwellError, ToolError, tool


@contextlib.contextmanager
def logged(ctx, probe, label):
    """Log an execution, and hold a shared lock while it lasts."""
    entry = {"label": label, "runId": ctx.run_id, "stepId": ctx.step_id, "attempt": ctx.attempt}
    with Path(probe, "executions").open("ab", buffering=0) as log:
        fcntl.flock(log, fcntl.LOCK_SH)
        log.write(json.dumps(entry | {"pid": os.getpid()}).encode() + b"\n")
        yield


def released(probe):
    return Path(probe, "released").exists()


def wait_for_release(probe):
    while not released(probe):
        time.sleep(0.01)


@tool
def record(ctx: Context, probe: str, label: str, hold: bool = False, seconds: float = 0) -> str:
    ctx.artifacts.write(f"{label}.txt", label)
    with logged(ctx, probe, label):
        time.sleep(seconds)
        if hold:
            wait_for_release(probe)
    return label


@tool(queue="heavy")
def record_heavy(ctx: Context, probe: str, label: str) -> str:
    return record(ctx, probe, label)


@tool
def echo(value: Any = None) -> Any:
    return value


@tool(name="renamed")
def original_name() -> str:
    return "called"


@tool
def typed(count: int, flag: bool = True, data: bytes = b"", tags: list[str] | None = None) -> list:
    return [repr(count), repr(flag), repr(data), repr(tags)]


@tool
def describe(ctx: Context) -> dict:
    names = ("run_id", "thread_id", "step_id", "attempt", "metadata", "cancelled")
    return {name: getattr(ctx, name) for name in names}


@tool
async def shout(ctx: Context, source: str, target: str) -> int:
    text = ctx.artifacts.read(source).text
    await asyncio.sleep(0)
    return ctx.artifacts.write(target, text.upper()).version


def _info(info):
    names = ("path", "version", "mime_type", "size_bytes", "content_hash")
    return {name: getattr(info, name) for name in names}


@tool
def put(ctx: Context, path: str, text: str, mime_type: str | None = None) -> dict:
    return _info(ctx.artifacts.write(path, text, mime_type=mime_type))


@tool
def put_bytes(ctx: Context, path: str, data: bytes, kind: str = "bytes") -> dict:
    convert = {"bytes": bytes, "bytearray": bytearray, "memoryview": memoryview}[kind]
    return _info(ctx.artifacts.write(path, convert(data)))


@tool
def put_many(ctx: Context, count: int, size: int, character: str = "x") -> int:
    for number in range(count):
        ctx.artifacts.write(f"many/{number:04}.txt", character * size)
    return count


@tool
def put_reused_buffer(ctx: Context) -> None:
    buffer = bytearray(b"\x00one")
    ctx.artifacts.write("first.bin", buffer)
    buffer[1:] = b"two"
    ctx.artifacts.write("second.bin", buffer)


@tool
def get(ctx: Context, path: str) -> dict | None:
    file = ctx.artifacts.read(path)
    return None if file is None else _info(file) | {"content": file.content, "data": file.data}


@tool
def listing(ctx: Context, glob: str | None = None) -> list:
    return [_info(info) for info in ctx.artifacts.list(glob)]


@tool
def put_then_look(ctx: Context, writes: list[tuple[str, str]]) -> dict:
    return {
        "versions": [ctx.artifacts.write(path, text).version for path, text in writes],
        "seen": [
            [info.path, info.version, ctx.artifacts.read(info.path).text]
            for info in ctx.artifacts.list()
        ],
    }


@dataclasses.dataclass
class Point:
    x: int
    raw: bytes


class Invoice(pydantic.BaseModel):
    due: datetime.date
    scan: bytes


def _cycle():
    loop = []
    loop.append(loop)
    return loop


def _nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


_RESULTS = {
    "dataclass": lambda: Point(1, b"\xff"),
    "model": lambda: Invoice(due=datetime.date(2031, 2, 3), scan=b"\xff\x00"),
    "date": lambda: datetime.date(2031, 2, 3),
    "datetime": lambda: datetime.datetime(2031, 2, 3, 4, 5, 6, tzinfo=datetime.UTC),
    "decimal": lambda: decimal.Decimal("12345678901234567890.10"),
    "bytes": lambda: b"abc",
    "deep bytes": lambda: {"a": [{"b": (b"\x00\xff", bytearray(b"\x01"))}]},
    "nan": lambda: {"avg": float("nan")},
    "infinities": lambda: [float("inf"), float("-inf")],
    "nul": lambda: "a\0b",
    "half an emoji": lambda: "ok\ud83e",
    "half an emoji as a key": lambda: {"\ud83e": 1},
    "huge integer": lambda: 2**70,
    "object": object,
    "cycle": _cycle,
    "very deep": lambda: _nested(5000),
    "under 2 MiB": lambda: "x" * (2 * 2**20 - 100),
    "over 2 MiB": lambda: "x" * (2 * 2**20),
    "over 2 MiB once tagged": lambda: bytes(1_600_000),
}


@tool
def give(ctx: Context, kind: str) -> Any:
    ctx.artifacts.write("given.txt", kind)
    return _RESULTS[kind]()


@tool
def explode(ctx: Context, how: str = "plainly") -> None:
    ctx.artifacts.write("debris.txt", how)
    if how == "by exiting":
        sys.exit(3)
    if how == "with half an emoji":
        raise ValueError("bad \ud83e")
    if how == "at great length":
        raise ValueError("x" * 3 * 2**20)
    raise ValueError("the gasket blew")


@tool(retries=2)
def flaky(ctx: Context, probe: str, failures: int) -> int:
    with logged(ctx, probe, "flaky"):
        ctx.artifacts.write("flaky.txt", f"attempt {ctx.attempt}")
        if ctx.attempt <= failures:
            raise ConnectionError(f"attempt {ctx.attempt} was dropped")
    return ctx.attempt


@tool(retries=2)
def refuse(ctx: Context, probe: str, path: str = "fine.txt") -> str:
    with logged(ctx, probe, "refuse"):
        ctx.artifacts.write(path, "written")
        if not released(probe):
            raise ToolError("The card was declined.", code="billing.declined")
    return "accepted"


@tool
def come_back(ctx: Context, probe: str, after: float, times: int | None = None) -> int:
    """Ask to be run later: `times` times or, without that, until released."""
    with logged(ctx, probe, "come_back"):
        ctx.artifacts.write("back.txt", f"attempt {ctx.attempt}")
        if not released(probe) and (times is None or ctx.attempt <= times):
            raise Retry(after=after)
    return ctx.attempt


@tool(timeout=0.3)
def overrun(ctx: Context, probe: str) -> None:
    with logged(ctx, probe, "overrun"):
        ctx.artifacts.write("early.txt", "in time")
        wait_for_release(probe)
        ctx.artifacts.write("late.txt", "too late")


@tool(timeout=0.3)
async def overrun_async(ctx: Context, probe: str) -> None:
    with logged(ctx, probe, "overrun"):
        ctx.artifacts.write("early.txt", "in time")
        while not released(probe):
            await asyncio.sleep(0.01)
        ctx.artifacts.write("late.txt", "too late")


@tool(timeout=60)
def punctual(ctx: Context) -> int:
    return ctx.artifacts.write("punctual.txt", "in time").version


@tool
def until_cancelled(ctx: Context, probe: str) -> str:
    ctx.artifacts.write("unwanted.txt", "never committed")
    with logged(ctx, probe, "until_cancelled"):
        while not (ctx.cancelled or released(probe)):
            time.sleep(0.01)
    return "stopped"


@tool
def die(ctx: Context, probe: str) -> None:
    with logged(ctx, probe, "die"):
        os.kill(os.getpid(), signal.SIGKILL)


def _end(how):
    if how == "raises":
        raise ToolError("The child failed.")
    if how == "is interrupted":
        raise KeyboardInterrupt
    if how != "returns":
        sys.exit({"exits": None, "exits with 3": 3, "exits with a message": "No good."}[how])
    return "from the child"


def _status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@tool
def fork(how: str) -> Any:
    """Give the exit status of a child that ends as `how` says."""
    return _status(child) if (child := os.fork()) else _end(how)


@tool(timeout=60)
def fork_timed(how: str) -> Any:
    return fork(how)


@tool
async def fork_async(how: str) -> Any:
    await asyncio.sleep(0)
    if child := os.fork():
        return _status(child)
    return await asyncio.sleep(0) if how == "awaits" else _end(how)


@tool
async def fork_in_task(how: str) -> Any:
    return await asyncio.create_task(fork_async(how))


@tool
def fork_and_write(ctx: Context) -> str:
    """Give the code of the error that a child gets from the workspace."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        _status(child)
        with os.fdopen(reader) as pipe:
            return pipe.read()
    try:
        ctx.artifacts.write("lost.txt", "from the child")
    except StepwellError as error:
        os.write(writer, error.code.encode())
    return "from the child"


@tool
def fork_in_checkout(ctx: Context, how: str) -> Any:
    with ctx.artifacts.checkout(write_back="*") as folder:
        if child := os.fork():
            return _status(child)
        (folder / "made.txt").write_text("by the child")
        return _end(how)


_ERRORS = {
    "declined": lambda: ToolError("The card was declined.", code="billing.declined"),
    "later": lambda: Retry(after=0),
    "dropped": lambda: ConnectionError("the line was dropped"),
    "wordy": lambda: ValueError("x" * 9000),
}


@tool(retries=1)
async def fan_out(ctx: Context, errors: list[str], times: int = 9) -> int:
    """In its first `times` attempts, raise these errors in nested task groups."""

    async def fail(kind):
        raise _ERRORS[kind]()

    async def inner():
        async with asyncio.TaskGroup() as group:
            for kind in errors:
                group.create_task(fail(kind))

    if ctx.attempt <= times:
        async with asyncio.TaskGroup() as group:
            group.create_task(inner())
    return ctx.attempt


@tool(retries=1)
def ask_another_server(url: str) -> None:
    with Client(url, retries=0) as client:
        client.runs.get("run_absent")
