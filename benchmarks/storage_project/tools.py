"""The benchmark's tools for files in an object store."""

import hashlib
import os

from stepwell import Context, tool


@tool(timeout=1800)
def hash_of(ctx: Context, path: str) -> str:
    """Read a file to its end."""
    with ctx.artifacts.open(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@tool(timeout=1800)
def make(ctx: Context, path: str, mib: int) -> str:
    """Write random bytes, without reading any. Gives their hash."""
    hashed = hashlib.sha256()
    with ctx.artifacts.open(path, "wb") as file:
        for _ in range(mib):
            file.write(block := os.urandom(2**20))
            hashed.update(block)
    return hashed.hexdigest()
