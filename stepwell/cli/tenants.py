"""The flags that name a tenant, and the command that deletes one."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.location import Location, with_location
from stepwell.runtime.logs import printable
from stepwell_store.protocol.errors import Code, StepwellError, quoted

if TYPE_CHECKING:
    from stepwell.cli.output import Output
    from stepwell.client.clients import Client

commands = typer.Typer()
_changes = typer.Typer(no_args_is_help=True, help="Delete a tenant.")
commands.add_typer(_changes, name="tenant")

_PATIENCE_SECONDS = 10


def _name(text: str | None) -> str | None:
    """An unset shell variable must not stand for all tenants, or for none."""
    if text is not None and not text.strip():
        raise typer.BadParameter("the name is empty.")
    return text and text.strip()


Tenant = Annotated[
    str | None, typer.Option(metavar="NAME", help="The tenant that it belongs to.", callback=_name)
]
OnlyTenant = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this tenant's.", callback=_name)
]


@_changes.command()
@with_location
def delete(
    location: Location,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The tenant.", callback=_name)],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
) -> None:
    """Cancel a tenant's runs, and delete all that is theirs for good."""
    if dry_run:
        with location.connect("read") as (connection, out):
            _list(connection.client, out, name)
        return
    if not yes:  # Before connecting, so that the question holds no lock.
        _confirm(name)
    with location.connect("change") as (connection, out):
        client = connection.client
        was_there = client.tenants.get(name).deleting or _has_any(client, name)
        client.tenants.delete(name)
        when = "when the project is next opened" if connection.is_embedded else "on the server"
        with out.on_interrupt(f"Stopped waiting. The deletion is stored, and goes on {when}."):
            _wait(client, out, name)
        if out.is_json:
            out.json(client.tenants.get(name))
        out.note(f"Deleted the tenant {quoted(name)}." if was_there else _has_nothing(name))


def _confirm(name: str) -> None:
    if not sys.stdin.isatty():
        raise typer.BadParameter("this cannot be undone. Give --yes, or --dry-run to look first.")
    question = f"This deletes all of {quoted(name)} for good. To go on, type the name"
    if typer.prompt(printable(question), err=True).strip() != name:
        raise StepwellError(Code.REQUEST_INVALID, "That is not the name. Nothing was deleted.")


def _list(client: "Client", out: "Output", name: str) -> None:
    runs = client.runs.list(tenant=name, parent_id="none")
    found = {
        "threads": [each.id for each in client.threads.list(tenant=name)],
        "runs": [each.id for each in runs if each.thread_id is None],
        "schedules": [each.id for each in client.schedules.list(tenant=name)],
    }
    rows = [(kind.removesuffix("s"), each) for kind, ids in found.items() for each in ids]
    out.table(found, ("kind", "id"), rows, _has_nothing(name))
    if rows and not out.is_json:
        out.note(f"Would delete {len(rows):,} in all.")


def _has_any(client: "Client", name: str) -> bool:
    groups = client.threads, client.schedules, client.runs
    return any(next(group.list(tenant=name), None) for group in groups)


def _has_nothing(name: str) -> str:
    return f"The tenant {quoted(name)} has no threads, runs or schedules."


def _wait(client: "Client", out: "Output", name: str) -> None:
    try:
        client.tenants.wait(name, _PATIENCE_SECONDS)
    except StepwellError as error:
        if error.code != Code.CLIENT_TIMEOUT:
            raise
        out.note("Still erasing. A backup, or another long read of the database, holds that up.")
        client.tenants.wait(name)
