"""The commands that look into a workspace."""

from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.location import WorkspaceLocation, with_workspace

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
    with workspace.open() as (files, out):
        file = files.read(path, version)
        if out.is_json:
            out.json(file)
        elif isinstance(file.content, str):
            out.text(file.content)
        elif out.is_terminal:
            size = f"{file.size_bytes:,} bytes of {file.mime_type}"
            out.note(f"{file.path} is binary ({size}). Send it to a file with > FILE.")
            raise typer.Exit(1)
        else:
            out.write_bytes(file.content)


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
        facts: dict[str, object]
        if path is None:
            text = files.patch(since)
            facts = {"changes": files.changes(since)} if out.is_json else {}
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
