"""The benchmark's one tool."""

import hashlib

from stepwell import Context, tool


@tool
def produce(ctx: Context, path: str, seed: str, size: int) -> dict[str, int]:
    """Write `size` bytes that no other seed gives, and that do not compress."""
    receipt = ctx.artifacts.write(path, hashlib.shake_128(seed.encode()).digest(size))
    return {"sizeBytes": receipt.size_bytes}
