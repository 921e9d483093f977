"""The commands that copy one file in or out."""

import codecs
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated

import typer

from stepwell.cli.location import Location, WorkspaceLocation, with_location, with_workspace
from stepwell.cli.tenants import Tenant
from stepwell_store.protocol.errors import Code, StepwellError

commands = typer.Typer()


@commands.command()
@with_location
def upload(
    location: Location,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The local file; - for stdin.")],
    path: Annotated[
        str | None, typer.Argument(metavar="[PATH]", help="By default FILE's own name.")
    ] = None,
    thread: Annotated[
        str | None, typer.Option(metavar="ID", help="The thread, created if need be.")
    ] = None,
    mime_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="By default by the extension.")
    ] = None,
    if_version: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only over this version; 0 for none.")
    ] = None,
    tenant: Tenant = None,
) -> None:
    """Write one file of any size to a thread.

    Without --thread, print an ID that a script's files may give as uploadId for a day.
    """
    from stepwell.cli import following
    from stepwell.client import uploads
    from stepwell.client.threads import ensure_thread

    is_stdin = str(file) == "-"
    if thread is None and (path, mime_type, if_version, tenant) != (None, None, None, None):
        raise typer.BadParameter("PATH, --type, --if-version and --tenant go with --thread ID.")
    if thread is not None and is_stdin and path is None:
        raise typer.BadParameter("give the PATH that stdin is written to.")
    if thread is None:
        with reading(file) as source, location.connect("submit") as (connection, out):
            with out.on_interrupt("Stopped."), out.progress("Uploading") as progress:
                kept = connection.client.uploads.create(source, progress=progress)
            out.json(kept) if out.is_json else out.line(out.styled(kept.upload_id))
        return
    path = file.name if path is None else path
    with reading(file) as source, location.connect("work") as (connection, out):
        ensure_thread(connection.client.threads, thread, tenant)
        driver = connection.client._driver
        with out.on_interrupt("Stopped. The file is written only if all of it was sent."):
            with out.progress("Uploading") as progress:
                put = uploads.put(
                    *(driver.server, thread, path, source, mime_type or type_of(path, source)),
                    if_version=if_version,
                    executable=None if is_stdin else is_executable(source),
                    progress=progress,
                )
                run = driver.run(put)
            (written,) = following.wait(connection, out, run).result()["files"]
        row = written["path"], written["version"], written["sizeBytes"], written["mimeType"]
        out.table(written, ("path", "version", "bytes", "type"), [row], "")


@commands.command()
@with_workspace
def download(
    workspace: WorkspaceLocation,
    path: Annotated[str, typer.Argument(metavar="PATH", help="The file.")],
    file: Annotated[
        Path, typer.Argument(metavar="[FILE]", help="A file or a folder; by default this folder.")
    ] = Path(),
    version: Annotated[int | None, typer.Option(metavar="N", help="An earlier version.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a local file.")] = False,
) -> None:
    """Save one file of any size. It appears only once it is whole."""
    from stepwell_store.files import paths

    if str(file) == "-":
        raise typer.BadParameter("to print a file, use `stepwell cat`.")
    try:
        if file.is_dir():
            file /= paths.normalize(path).rpartition("/")[2]
        if (file.is_file() or file.is_symlink()) and not force:
            raise StepwellError(Code.PULL_FAILED, f"{file} exists. --force replaces it.")
        with workspace.open() as (files, out):
            with out.on_interrupt("Stopped."), out.progress("Downloading") as progress:
                info = files.download(path, file, version, progress=progress)
            row = file, info.version, info.size_bytes, info.mime_type
            out.table(info, ("file", "version", "bytes", "type"), [row], "")
    except OSError as error:
        raise StepwellError(Code.PULL_FAILED, f"Cannot write {file}: {error.strerror}.") from None


@contextmanager
def reading(file: Path) -> Iterator[IO[bytes]]:
    """A local file, or standard input for `-`."""
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as opened:
            yield opened
    except BrokenPipeError:  # That is of the output.
        raise
    except OSError as error:
        hint = " Use `stepwell push`." if isinstance(error, IsADirectoryError) else ""
        message = f"{file} cannot be read: {error.strerror}.{hint}"
        raise StepwellError(Code.REQUEST_INVALID, message) from None


def is_executable(file: IO[bytes]) -> bool | None:
    mode = os.fstat(file.fileno()).st_mode
    return bool(mode & stat.S_IXUSR) if stat.S_ISREG(mode) else None


def type_of(path: str, file: IO[bytes]) -> str:
    """A pipe is judged by its start, which may end inside a character."""
    from stepwell.cli.transfer.local_files import blocks_of, media_type

    if is_executable(file) is None:
        head = file.peek()  # type: ignore[attr-defined]
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        decoder.decode(head)
        return media_type(path, [head.removesuffix(decoder.getstate()[0])])
    start = file.tell()
    try:
        return media_type(path, blocks_of(file))
    finally:
        file.seek(start)
