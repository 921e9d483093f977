"""The commands that submit, list and steer runs."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stepwell.cli import flags
from stepwell.cli.location import PLACE, Location, with_location
from stepwell.cli.messages import MessageOptions
from stepwell.cli.tenants import OnlyTenant
from stepwell.cli.work import Work

if TYPE_CHECKING:
    from stepwell.cli.output import Rows
    from stepwell_store.protocol.resources import Run, Thread

commands = typer.Typer()

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's ID.")]
Limit = Annotated[
    int, typer.Option(min=0, max=10**9, metavar="N", help="The most to list; 0 for all.")
]
Metadata = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only those with this metadata. May be repeated."),
]


def _entries(pairs: list[str] | None) -> dict[str, str]:
    entries: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals or entries.setdefault(key, value) != value:
            problem = "give KEY=VALUE, as in team=web, with one value for each key."
            raise typer.BadParameter(problem, param_hint="--metadata")
    return entries


def _with_tenants(
    found: "Sequence[Run | Thread]", heads: Sequence[str], rows: "Rows"
) -> "tuple[Sequence[str], Rows]":
    """A last column, which those who have no tenants are spared, as are their scripts."""
    if not any(each.tenant for each in found):
        return heads, rows
    return (*heads, "tenant"), [(*row, each.tenant) for row, each in zip(rows, found, strict=True)]


@commands.command()
@with_location
@flags.group("asking", MessageOptions)
@flags.group("work", Work)
def run(
    location: Location,
    asking: MessageOptions,
    work: Work,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the run's ID, and do not wait.")
    ] = False,
) -> None:
    """Run a script, a tool, a workflow or a message, and follow its events.

    Exits 1 if the run fails or is cancelled.
    """
    from stepwell.cli import following, messages
    from stepwell.client.threads import ensure_thread

    request, files = work.read(asking)
    with location.connect("submit" if detach else "work") as (connection, out):
        if work.thread is not None:
            ensure_thread(connection.client.threads, work.thread, work.tenant)
        if files:
            request["thread_id"] = messages.write(
                connection, out, work.thread, work.tenant, files, waits=not detach
            )
        submitted = connection.client.runs.create(**request)
        if detach:
            following.detach(connection, out, submitted)
        else:
            following.follow(connection, out, submitted)


@commands.command()
@with_location
def follow(location: Location, run: RunId) -> None:
    """Follow a run from where it is to its end.

    With no server, this command executes the run. Exits 1 if the run fails or is cancelled.
    """
    from stepwell.cli import following

    with location.connect("work") as (connection, out):
        last = following.last_event(connection, run)
        following.follow(connection, out, connection.client.runs.get(run), last)


@commands.command()
@with_location
def runs(
    location: Location,
    status: Annotated[
        Literal["queued", "running", "completed", "failed", "cancelled"] | None,
        typer.Option(case_sensitive=False, help="Only the runs in this state."),
    ] = None,
    thread: flags.Thread = None,
    metadata: Metadata = None,
    limit: Limit = 50,
    kind: Annotated[
        Literal["script", "model", "workflow"] | None,
        typer.Option(case_sensitive=False, help="Only the runs of this kind."),
    ] = None,
    parent: Annotated[
        str | None, typer.Option(metavar="RUN", help="Only its children; none for no children.")
    ] = None,
    waiting_for: Annotated[
        Literal["sleep", "signal", "approval", "children", "retry", "limit", "thread"] | None,
        typer.Option(case_sensitive=False, help="Only the runs that wait for this."),
    ] = None,
    tenant: OnlyTenant = None,
    schedule: Annotated[
        str | None, typer.Option(metavar="ID", help="Only the runs that this schedule submitted.")
    ] = None,
) -> None:
    """List runs, newest first."""
    from stepwell.cli.hints import describe

    wanted = _entries(metadata)
    with location.connect("read") as (connection, out):
        listing = connection.client.runs.list(
            status=status,
            thread_id=thread,
            metadata=wanted,
            kind=kind,
            parent_id=parent,
            waiting_for=waiting_for,
            tenant=tenant,
            schedule_id=schedule,
        )
        found = list(islice(listing, limit or None))
        rows = [
            (
                *(r.id, r.status, r.thread_id, r.created_at, r.error and r.error.code),
                *(r.kind, r.name, r.parent_id, r.waiting_for and describe(r.waiting_for)),
            )
            for r in found
        ]
        heads = (
            "run",
            "status",
            "thread",
            "created",
            "error",
            "kind",
            "name",
            "parent",
            "waits for",
        )
        out.table(found, *_with_tenants(found, heads, rows), "No runs.")
        if next(listing, None):
            out.note("There are more; --limit 0 lists all.")
            if parent is None and any(each.parent_id for each in found):
                out.note("--parent none leaves out children.")


@commands.command()
@with_location
def threads(
    location: Location, metadata: Metadata = None, limit: Limit = 50, tenant: OnlyTenant = None
) -> None:
    """List threads, newest first."""
    wanted = _entries(metadata)
    with location.connect("read") as (connection, out):
        listing = connection.client.threads.list(metadata=wanted, tenant=tenant)
        found = list(islice(listing, limit or None))
        rows = [(t.id, t.created_at) for t in found]
        out.table(found, *_with_tenants(found, ("thread", "created"), rows), "No threads.")
        if next(listing, None):
            out.note("There are more; --limit 0 lists all.")


@commands.command()
@flags.group("location", Location, *PLACE)
def events(
    location: Location,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="One run; by default all.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for new ones.")] = False,
    thread: flags.Thread = None,
    after: Annotated[
        int, typer.Option(min=0, metavar="N", help="Skip those up to this number.")
    ] = 0,
    position: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="With RUN: that event's, to notice a restore."),
    ] = None,
    tenant: OnlyTenant = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Print the events of one run, or of all."""
    from stepwell.cli import following

    if run is not None and (thread, tenant) != (None, None):
        raise typer.BadParameter(f"give RUN or {'--tenant' if tenant else '--thread'}, not both.")
    if position and not (run and after):
        raise typer.BadParameter("--position goes with RUN and --after.")
    with location.connect("read") as (connection, out):
        client = connection.client
        if run is None:
            feed = client.events.follow if follow else client.events.list
            found = feed(after=after, thread_id=thread, tenant=tenant, content=as_json)
        else:
            found = client.runs.events(
                run, after=after, position=position, content=as_json, follow=follow
            )
        if follow and connection.is_embedded:
            out.note("No server is running. This only watches, and executes no run.")
        with out.on_interrupt("Stopped watching. No run was cancelled."):
            for event in found:
                if as_json:
                    out.json(event, one_line=True)
                else:
                    following.print_event(out, event, with_run=run is None)


@commands.command()
@with_location
def cancel(location: Location, run: RunId) -> None:
    """Stop a run. Its committed steps stay."""
    with location.connect("change") as (connection, out):
        ended = connection.client.runs.cancel(run)
        out.table(ended, ("run", "status"), [(ended.id, ended.status)], "")


@commands.command()
@with_location
def resume(
    location: Location,
    run: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow it to its end.")] = False,
) -> None:
    """Queue a failed run again, at its failed step.

    With no server, this command executes the run, and so follows it.
    """
    from stepwell.cli import following

    with location.connect("work") as (connection, out):
        runs = connection.client.runs
        if follow or connection.is_embedded:
            last = following.last_event(connection, run)
            following.follow(connection, out, runs.resume(run), last)
        else:
            following.detach(connection, out, runs.resume(run))
