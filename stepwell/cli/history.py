"""The commands that branch a thread, take a run back and delete files."""

from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.location import Location, with_location
from stepwell.cli.runs import RunId
from stepwell.cli.tenants import Tenant
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted

if TYPE_CHECKING:
    from stepwell.cli.output import Output
    from stepwell.client.clients import Client
    from stepwell.runtime.discovery import Connection
    from stepwell_store.protocol.codec import JsonObject

commands = typer.Typer()


@commands.command()
@with_location
def fork(
    location: Location,
    run: RunId,
    thread: Annotated[
        str | None, typer.Option(metavar="ID", help="The new thread's ID; by default a random one.")
    ] = None,
    tenant: Tenant = None,
) -> None:
    """Start a thread from the files and conversation as of a run, and print its ID."""
    with location.connect("change") as (connection, out):
        made = connection.client.threads.fork(run, thread, tenant=tenant)
        out.json(made) if out.is_json else out.line(out.styled(made.id))


@commands.command()
@with_location
def undo(
    location: Location,
    run: RunId,
    force: Annotated[
        bool, typer.Option("--force", help="Even those that later runs have changed again.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Undo all later runs of the thread too.")
    ] = False,
) -> None:
    """Bring the files that a run changed back to how it found them, as new versions."""
    from stepwell.cli.scripts import steps_over

    with location.connect("work") as (connection, out):
        client = connection.client
        found = client.runs.get(run)
        if found.thread_id is None:
            message = f"The run {run} has no thread, so its changes are in no other run's files."
            raise StepwellError(Code.REQUEST_INVALID, message)
        if not found.has_ended:
            message = f"The run {run} is {found.status}. Wait for it to end, or cancel it."
            raise StepwellError(Code.RUN_UNFINISHED, message)
        step: JsonObject = {"type": "artifact.restore", "beforeRunId": run}
        if everything:
            _change(connection, out, found.thread_id, [step])
            return
        if not force:
            _check_idle(client, found.thread_id)
        # What it added goes first, since such a file may stand where a folder has to come back.
        changes = sorted(client.runs.workspace(run).changes(), key=lambda c: c.status != "added")
        own = [change.path for change in changes]
        later = {each.path for each in client.threads.workspace(found.thread_id).changes(run)}
        if (both := sorted(later.intersection(own))) and not force:
            more = f" and {len(both) - 1:,} more of its files" if both[1:] else ""
            message = f"Later runs have changed {quoted(both[0])}{more}. --force undoes that too."
            raise StepwellError(Code.ARTIFACT_VERSION_CONFLICT, message)
        _change(connection, out, found.thread_id, steps_over(own, step, limits.MERGE_FILES))


@commands.command()
@with_location
def rm(
    location: Location,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="The files.")],
    thread: Annotated[str, typer.Option(metavar="ID", help="The thread.")],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="Delete all that is in a folder.")
    ] = False,
) -> None:
    """Delete files from a thread. Their versions stay."""
    from stepwell.cli.scripts import steps_over

    with location.connect("work") as (connection, out):
        doomed = _files_named(connection.client, thread, paths, recursive)
        _change(connection, out, thread, steps_over(doomed, {"type": "artifact.delete"}))


def _check_idle(client: "Client", thread: str) -> None:
    """An undo would wait behind such a run, and then replace what that wrote."""
    for status in "queued", "running":
        for run in client.runs.list(thread_id=thread, status=status, parent_id="none"):
            message = (
                f"The run {run.id} is {status}, and may yet change the same files. Wait for it "
                "to end, or give --force."
            )
            raise StepwellError(Code.RUN_UNFINISHED, message)


def _files_named(client: "Client", thread: str, given: list[str], recursive: bool) -> list[str]:
    from stepwell_store.files import paths, rules

    present = {file.path for file in client.threads.workspace(thread).list()}
    named = {paths.normalize(each.rstrip("/") or each) for each in given}
    folders = {folder for path in present for folder in paths.ancestors(path)}
    for path in sorted(named - present):
        if path not in folders:
            raise rules.no_such_file(path)
        if not recursive:
            message = f"{quoted(path)} is a folder. -r deletes all that is in it."
            raise StepwellError(Code.ARTIFACT_NOT_FOUND, message)
    return sorted(path for path in present if not named.isdisjoint([path, *paths.ancestors(path)]))


def _change(
    connection: "Connection", out: "Output", thread: str, steps: "list[JsonObject]"
) -> None:
    """Run the steps, and list the versions that they wrote."""
    from stepwell.cli import following

    changes, run_id = [], None
    if steps:
        runs = connection.client.runs
        run = runs.create(steps, thread_id=thread)
        with out.on_interrupt(f"Stopped waiting. The change is stored, as the run {run.id}."):
            following.wait(connection, out, run).result()
        changes, run_id = runs.workspace(run.id).changes(), run.id
    rows = [(each.status, each.path, each.to_version) for each in changes]
    out.table(
        {"runId": run_id, "changes": changes}, ("change", "path", "version"), rows, "No changes."
    )
    if changes and not out.is_json:
        out.note(f"To take this back: stepwell undo {run_id}")
