"""The commands that look into a workspace."""

from typing import IO, TYPE_CHECKING, Annotated, cast

import typer

from stepwell.cli.location import WorkspaceLocation, with_workspace
from stepwell_store.protocol.errors import Code, StepwellError

if TYPE_CHECKING:
    from stepwell.client.drivers import Blocking
    from stepwell.client.workspaces import Workspace

commands = typer.Typer()

AnyPath = Annotated[str | None, typer.Argument(metavar="[PATH]", help="One file; by default all.")]


@commands.command()
@with_workspace
def ls(
    workspace: WorkspaceLocation,
    glob: Annotated[
        str | None, typer.Argument(metavar="[GLOB]", help="As in 'src/**/*.py'; by default all.")
    ] = None,
) -> None:
    """List the files of a thread or a run."""
    with workspace.open() as (files, out):
        found = files.list(glob)
        rows = [(file.path, file.version, file.size_bytes, file.mime_type) for file in found]
        out.table(found, ("path", "version", "bytes", "type"), rows, "No files.")


@commands.command()
@with_workspace
def cat(
    workspace: WorkspaceLocation,
    path: Annotated[str, typer.Argument(metavar="PATH", help="The file.")],
    version: Annotated[int | None, typer.Option(metavar="N", help="An earlier version.")] = None,
) -> None:
    """Print a file. A pipe gets its exact bytes."""
    from stepwell.cli.output import Screen
    from stepwell_store.files import media_types

    with workspace.open() as (files, out):
        if not (out.is_json or out.is_terminal):
            with open(out.stream.fileno(), "wb", buffering=0, closefd=False) as pipe:
                try:
                    files.download(path, pipe, version)
                except BrokenPipeError:  # As after `| head`, which is no cause for a message.
                    raise
                except OSError as error:
                    message = f"Cannot write the output: {error.strerror}."
                    raise StepwellError(Code.PULL_FAILED, message) from None
            return
        file = files._driver.run(files._describe(path, version))
        is_text = isinstance(file["content"], str)
        if out.is_json:
            out.json(file)
        elif is_text or (file["content"] is None and media_types.is_textual(file["mimeType"])):
            files.download(path, cast("IO[bytes]", screen := Screen(out)), file["version"])
            screen.finish()
        else:
            size = f"{file['sizeBytes']:,} bytes of {file['mimeType']}"
            out.note(f"{file['path']} is binary ({size}). Send it to a file with > FILE.")
            raise typer.Exit(1)


@commands.command()
@with_workspace
def log(workspace: WorkspaceLocation, path: AnyPath = None) -> None:
    """List the versions of one file, or of all, oldest first."""
    with workspace.open() as (files, out):
        found = files.versions(path)
        rows = []
        for each in found:
            size = "deleted" if each.deleted else each.size_bytes
            rows.append((each.path, each.version, size, each.created_at, each.run_id))
        heads = ("path", "version", "bytes", "written", "run")
        out.table(found, heads, rows, "No versions.")


@commands.command()
@with_workspace
def diff(
    workspace: WorkspaceLocation,
    path: AnyPath = None,
    old: Annotated[
        int | None, typer.Option("--from", metavar="N", help="PATH's old version; 0 for none.")
    ] = None,
    new: Annotated[int | None, typer.Option("--to", metavar="N", help="Its new version.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="RUN", help="Compare with the end of this run.")
    ] = None,
) -> None:
    """Show a file's last change, or all that a run changed."""
    is_numbered = old is not None or new is not None
    if is_numbered and (path is None or since is not None):
        raise typer.BadParameter("--from and --to go with a PATH, and not with --since.")
    with workspace.open() as (files, out):
        if path is None and not out.is_json:
            if not out.patch(lambda file: files.patch(since, to=file)):
                out.note("No differences.")
            return
        facts: dict[str, object]
        if path is None:
            text = files.patch(since)
            facts = {"changes": files.changes(since)}
        else:
            if is_numbered or (workspace.run is None and since is None):
                new = files.versions(path)[-1].version if new is None else new
                old = max(new - 1, 0) if old is None else old
            else:
                old, new = _span(files, path, since)
            text = files.diff(path, old, new)
            facts = {"path": path, "fromVersion": old, "toVersion": new}
        if out.is_json:
            out.json(facts | {"diff": text})
        elif text:
            out.text(text, is_diff=True)
        else:
            out.note("No differences.")


def _span(files: "Workspace[Blocking]", path: str, since: str | None) -> tuple[int, int]:
    latest = files.versions(path)[-1]
    for change in files.changes(since):
        if change.path == latest.path:
            return change.from_version, change.to_version
    return latest.version, latest.version
