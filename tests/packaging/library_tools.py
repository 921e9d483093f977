"""A project that copies files into a workspace and out again, with a tool on each of its queues."""

import hashlib
import zipfile
from pathlib import Path

from stepwell import Context, tool


@tool(queue="batch")
def take_in(ctx: Context, folder: str, paths: list[str]) -> None:
    """Write a folder's files to the workspace."""
    for path in paths:
        ctx.artifacts.write(path, Path(folder, path).read_bytes())


@tool(queue="vendor")
def give_back(ctx: Context, folder: str, paths: list[str]) -> None:
    """Write the workspace's files to a folder."""
    for path in paths:
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_bytes(ctx.artifacts.read(path).data)


@tool
def digest(ctx: Context, paths: list[str]) -> list[str]:
    """The SHA-256 of each file."""
    return [hashlib.sha256(ctx.artifacts.read(path).data).hexdigest() for path in paths]


@tool(queue="batch")
def bundle(ctx: Context, paths: list[str], padding: int) -> str:
    """Stream the files and some zeros into a zip, and give its SHA-256."""
    with ctx.artifacts.open("bundle.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("padding", bytes(padding))
        for path in paths:
            archive.writestr(path, ctx.artifacts.read(path).data)
    with ctx.artifacts.open("bundle.zip") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
