"""The commands that copy between a folder and a workspace."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli import flags
from stepwell.cli.location import Location, WorkspaceLocation, with_location, with_workspace
from stepwell.cli.tenants import Tenant
from stepwell_store.protocol.errors import Code, StepwellError

if TYPE_CHECKING:
    from stepwell.cli.output import Output
    from stepwell.cli.transfer.report import Transfer

commands = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The local folder.")]


@commands.command()
@with_location
def push(
    location: Location,
    folder: Folder,
    thread: flags.RequiredThread,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete the thread's files that the folder lacks.")
    ] = False,
    tenant: Tenant = None,
) -> None:
    """Write the files of a folder that differ to a thread.

    Leaves out .git, .stepwell, links and what git ignores, and never deletes those.
    """
    from stepwell.cli import following
    from stepwell.cli.transfer.push import Push

    if not folder.is_dir():
        raise StepwellError(Code.PUSH_NO_FOLDER, f"{folder} is not a folder. Name the one to push.")
    with location.connect("work") as (connection, out):
        stopped = "Stopped. What was already sent is kept; push again for the rest."
        wait, database = partial(following.wait, connection, out), location.options.database
        with out.on_interrupt(stopped), out.progress("Pushing") as progress:
            job = Push(connection.client, thread, database, progress, wait)
            done = job.run(folder, delete, tenant)
        _report(out, Code.PUSH_INCOMPLETE, done)


@commands.command()
@with_workspace
def pull(
    workspace: WorkspaceLocation,
    folder: Folder,
    force: Annotated[
        bool, typer.Option("--force", help="Even lose content that the thread does not hold.")
    ] = False,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete the local files that the workspace lacks.")
    ] = False,
) -> None:
    """Lay the files of a thread or a run in a folder.

    Replaces or deletes a local file only if the thread holds its content. Never deletes .git,
    .stepwell, links or what git ignores.
    """
    from stepwell.cli.transfer.pull import Pull

    with workspace.open_with_client() as (client, files, out):
        thread_id = workspace.run and client.runs.get(workspace.run).thread_id
        thread = client.threads.workspace(thread_id) if thread_id else None
        stopped = "Stopped. Each file is whole; pull again for the rest."
        with out.on_interrupt(stopped), out.progress("Pulling") as progress:
            database = workspace.options.database
            job = Pull(files, database, progress, force=force, delete=delete, thread=thread)
            done = job.run(folder)
        _report(out, Code.PULL_INCOMPLETE, done)


def _report(out: "Output", if_incomplete: Code, done: "Transfer") -> None:
    if out.is_json:
        out.json(done)
    else:
        for path in done.written:
            out.line(f"{out.styled('wrote', 'green')}\t{out.styled(path)}")
        for path in done.deleted:
            out.line(f"{out.styled('deleted', 'magenta')}\t{out.styled(path)}")
        for each in done.left_out:
            label = out.styled("left out", "red" if each.failed else "yellow")
            out.line(f"{label}\t{out.styled(each.path)}\t{out.styled(each.reason)}")
        counts = f"{len(done.written):,} written, {done.unchanged:,} unchanged"
        if done.deleted:
            counts += f", {len(done.deleted):,} deleted"
        out.note(f"{counts}, {len(done.left_out):,} left out.")
    if failed := sum(each.failed for each in done.left_out):
        message = f"{failed:,} of the files could not be copied. The list gives each one's cause."
        raise StepwellError(if_incomplete, message)
