"""The commands that answer a waiting run: with a signal, or with a decision."""

import json
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stepwell.cli import flags
from stepwell.cli.location import PLACE, Location, with_location
from stepwell.cli.runs import Limit, RunId
from stepwell.cli.tenants import OnlyTenant

if TYPE_CHECKING:
    from stepwell.cli.output import Output
    from stepwell.runtime.discovery import Connection
    from stepwell_store.protocol.resources import Approval

commands = typer.Typer()

ApprovalId = Annotated[str, typer.Argument(metavar="APPROVAL", help="The approval's ID.")]
Why = Annotated[str | None, typer.Option("--message", metavar="TEXT", help="Why. The run is told.")]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who decides.")]


@commands.command()
@flags.group("location", Location, *PLACE)
def signal(
    location: Location,
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As in wf.receive(NAME).")],
    payload: Annotated[
        str | None, typer.Option(metavar="JSON", help="What the workflow receives.")
    ] = None,
    file: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH[=LOCAL]", help="Write a local file to its workspace. May be repeated."
        ),
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="A repeat with it sends nothing.")
    ] = None,
) -> None:
    """Send a workflow a signal, which is kept until it is received."""
    from stepwell.cli import attachments, hints, scripts

    value = None if payload is None else scripts.parse(payload, "--payload")
    files = [attachments.parse(each) for each in file or ()]
    with location.connect("change") as (connection, out):
        client = connection.client
        send = partial(client.runs.signal, run, name, value, idempotency_key=key)
        attachments.send(client, out, files, lambda entries: send(files=entries))
        hints.note_if_paused(connection, out, run)


@commands.command()
@with_location
def approvals(
    location: Location,
    approval: Annotated[
        str | None, typer.Argument(metavar="[APPROVAL]", help="Show this one in full.")
    ] = None,
    status: Annotated[
        Literal["pending", "approved", "rejected", "expired", "cancelled", "all"] | None,
        typer.Option(case_sensitive=False, help="Only those in this state; by default pending."),
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's own.")] = None,
    thread: flags.Thread = None,
    tenant: OnlyTenant = None,
    limit: Limit = 50,
    patch: Annotated[
        bool, typer.Option("--patch", help="Print only its changes, for git apply.")
    ] = False,
) -> None:
    """List what waits for a person, or show one approval with its arguments and diff."""
    from stepwell.cli.output import as_json, clipped

    if patch and approval is None:
        raise typer.BadParameter("give --patch with an APPROVAL.")
    if approval is not None and (status, run, thread, tenant) != (None, None, None, None):
        raise typer.BadParameter("give APPROVAL or filters, not both.")
    with location.connect("read") as (connection, out):
        store = connection.client.approvals
        if approval is not None:
            one = store.get(approval)
            if out.is_json:
                out.json(as_json(one) | {"diff": store.patch(approval) if one.changes else ""})
                return
            if not patch:
                _show(out, one)
            # Only a bare patch is for a program. Otherwise a pipe most likely leads to a pager.
            if one.changes:
                out.patch(lambda file: store.patch(approval, to=file), is_exact=patch)
            return
        listing = store.list(
            status=status or "pending", run_id=run, thread_id=thread, tenant=tenant
        )
        found = list(islice(listing, limit or None))
        rows = [(a.id, a.status, a.run_id, a.created_at, clipped(a.message)) for a in found]
        heads = ("approval", "status", "run", "asked", "message")
        out.table(found, heads, rows, "No approvals.")
        if next(listing, None):
            out.note("There are more; --limit 0 lists all.")


def _show(out: "Output", approval: "Approval") -> None:
    """Nothing is cut: a person must see all that they decide on."""
    from stepwell.cli.output import as_json

    def spelled(arguments: object) -> list[str]:
        text = json.dumps(arguments, default=as_json, ensure_ascii=False, indent=2)
        return [] if arguments is None else text.split("\n")

    out.fields(
        {
            "approval": [approval.id],
            "status": [approval.status],
            "run": [approval.run_id],
            "thread": [approval.thread_id],
            "asked": [approval.created_at],
            "expires": [approval.expires_at],
            "message": approval.message.split("\n"),
            "tool": [approval.tool_name],
            "arguments": spelled(approval.arguments),
            "changes": [f"{each.status} {each.path}" for each in approval.changes or ()],
            "decided": [approval.decided_at],
            "by": [approval.decided_by],
            "because": [approval.decision_message],
            "changed to": spelled(approval.approved_arguments),
        }
    )


@commands.command()
@with_location
def approve(
    location: Location,
    approval: ApprovalId,
    args: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="Replace all arguments of a call that has not executed."),
    ] = None,
    message: Why = None,
    by: By = None,
) -> None:
    """Let a waiting run go on."""
    from stepwell.cli import scripts

    changed = None if args is None else scripts.arguments_of(args)
    with location.connect("change") as (connection, out):
        decided = connection.client.approvals.approve(approval, message, by=by, arguments=changed)
        _report(connection, out, decided)


@commands.command()
@with_location
def reject(location: Location, approval: ApprovalId, message: Why = None, by: By = None) -> None:
    """Decline. A held call commits no file."""
    with location.connect("change") as (connection, out):
        _report(connection, out, connection.client.approvals.reject(approval, message, by=by))


def _report(connection: "Connection", out: "Output", decided: "Approval") -> None:
    from stepwell.cli import hints

    rows = [(decided.id, decided.status, decided.run_id)]
    out.table(decided, ("approval", "status", "run"), rows, "")
    hints.note_if_paused(connection, out, decided.run_id)
