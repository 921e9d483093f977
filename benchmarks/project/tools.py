"""The benchmark's tools. `peer` also runs them on release 0.1.0, so they use nothing newer."""

import asyncio
import hashlib
import threading
import time
from functools import cache
from typing import Any

from stepwell import Context, tool

_barriers: dict[int, threading.Barrier] = {}


@cache
def _noise() -> bytes:
    return hashlib.shake_128().digest(2**20 - 4096)


@tool
def produce(ctx: Context, path: str, seed: str, size: int) -> dict[str, int]:
    """Write `size` bytes that no other seed gives, and that do not compress."""
    receipt = ctx.artifacts.write(path, hashlib.shake_128(seed.encode()).digest(size))
    return {"sizeBytes": receipt.size_bytes}


@tool
def produce_many(ctx: Context, first: int, count: int, seed: str, size: int) -> None:
    """Write the files numbered from `first`."""
    for number in range(first, first + count):
        produce(ctx, f"{number}.bin", f"{seed}/{number}", size)


@tool
def pause_and_produce(ctx: Context, path: str, seed: str, size: int) -> dict[str, int]:
    """Wait 100 ms, as for a model or a web service, then write."""
    time.sleep(0.1)
    return produce(ctx, path, seed, size)


@tool
def consume(ctx: Context, path: str) -> int:
    """Read one file."""
    return len(ctx.artifacts.read(path).data)


@tool
def produce_large(ctx: Context, path: str, seed: str) -> None:
    """Write a new MiB that does not compress. Making it costs next to nothing."""
    ctx.artifacts.write(path, hashlib.shake_128(seed.encode()).digest(4096) + _noise())


@tool
async def pause(label: str, seconds: float) -> str:
    """Wait, and do nothing else."""
    await asyncio.sleep(seconds)
    return label


@tool
def take_notes(ctx: Context, first: int, count: int) -> None:
    """Write the text files numbered from `first`. One in a hundred is Markdown."""
    for number in range(first, first + count):
        ctx.artifacts.write(f"{number}.{'txt' if number % 100 else 'md'}", f"note {number}.")


@tool
def weigh(values: list[Any], text: str) -> int:
    """Take bulky arguments."""
    return len(values) + len(text)


@tool(timeout=600)
def fill(ctx: Context, seed: str, files: int, parties: int) -> None:
    """Write files of a MiB, and hold them uncommitted until that many steps have done so."""
    for number in range(files):
        produce_large(ctx, f"{number}.bin", f"{seed}/{number}")
    _barriers.setdefault(parties, threading.Barrier(parties)).wait(300)
