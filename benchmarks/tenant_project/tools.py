"""A tool with a rate, and one to load the workers beside it. The release has no rates."""

import hashlib
import time

from stepwell import Context, tool


@tool
def produce(ctx: Context, path: str, seed: str, size: int) -> dict[str, int]:
    receipt = ctx.artifacts.write(path, hashlib.shake_128(seed.encode()).digest(size))
    return {"sizeBytes": receipt.size_bytes}


@tool(rate="5/s")
def paced() -> float:
    return time.monotonic()
