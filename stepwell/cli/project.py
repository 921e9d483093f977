"""The commands that show an example, start a project, and offer one to an MCP client."""

import logging
import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli import flags
from stepwell.cli.location import PLACE, Location
from stepwell.cli.tenants import Tenant
from stepwell.runtime import logs
from stepwell_store.protocol.errors import Code, StepwellError

commands = typer.Typer()


@commands.command()
def demo(
    keep: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Work in this new folder, and leave the files there."),
    ] = None,
) -> None:
    """Run a bundled example, and print its events, files and a diff."""
    from stepwell.demo.job import run

    logs.configure(logging.WARNING)
    run(keep)


@commands.command()
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Created if need be; by default this one.")
    ] = Path(),
    as_json: flags.AsJson = False,
) -> None:
    """Start a project: settings, one tool and a script."""
    from stepwell.cli import starter
    from stepwell.cli.output import Output

    out, created = Output(as_json), [str(path) for path in starter.create(folder)]
    if out.is_json:
        out.json({"written": created})
        return
    for path in created:
        out.line(f"{out.styled('wrote', 'green')}\t{out.styled(path)}")
    out.note("Now try:")
    if folder != Path():
        out.note(f"  cd {shlex.quote(str(folder))}")
    out.note("  stepwell run script.json --thread first")
    out.note("  stepwell diff tasks.md --thread first")
    out.note("With a [model] in stepwell.toml:")
    out.note('  stepwell run --message "Add a task to read the manual" --thread first')
    out.note("  stepwell usage")


@commands.command()
@flags.group("location", Location, *PLACE)
def mcp(location: Location, thread: flags.RequiredThread, tenant: Tenant = None) -> None:
    """Offer a thread's file tools to an MCP client, on stdio."""
    if find_spec("mcp") is None:
        message = "`stepwell mcp` needs the MCP SDK. Install Stepwell's extra: stepwell[mcp]."
        raise StepwellError(Code.CONFIG_INVALID, message)
    from stepwell.cli import mcp_server
    from stepwell.cli.output import Output
    from stepwell.runtime.discovery import connect

    logs.configure(logging.WARNING)
    out, options = Output(), location.options
    out.reserve_stdout()
    mcp_server.serve(partial(connect, location.url, options, "host"), thread, tenant, out.stream)
