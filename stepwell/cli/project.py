"""The commands that start a project, and that offer it to an MCP client."""

import logging
import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli import flags
from stepwell.config.options import Options
from stepwell.runtime import logs
from stepwell_store.protocol.errors import Code, StepwellError

commands = typer.Typer()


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

    out, created = Output(), [str(path) for path in starter.create(folder)]
    if as_json:
        out.json({"written": created})
        return
    for path in created:
        out.line(f"{out.styled('wrote', 'green')}\t{out.styled(path)}")
    out.note("Now try:")
    if folder != Path():
        out.note(f"  cd {shlex.quote(str(folder))}")
    out.note("  stepwell run script.json --thread first")
    out.note("  stepwell diff tasks.md --thread first")


@commands.command()
def mcp(
    thread: Annotated[str, typer.Option(metavar="ID", help="The thread, created if need be.")],
    url: flags.Url = None,
    project: flags.Project = Options.project,
    db: flags.Db = None,
) -> None:
    """Offer a thread's file tools to an MCP client, on stdio."""
    if find_spec("mcp") is None:
        message = "`stepwell mcp` needs the MCP SDK. Install Stepwell's extra: stepwell[mcp]."
        raise StepwellError(Code.CONFIG_INVALID, message)
    from stepwell.cli import mcp_server
    from stepwell.cli.output import Output
    from stepwell.cli.session import GRACE_SECONDS
    from stepwell.runtime.discovery import reach

    logs.configure(logging.WARNING)
    out, options = Output(), Options(project, db, grace=GRACE_SECONDS)
    out.keep_to_itself()
    mcp_server.serve(partial(reach, url, options, "host"), thread, out.stream)
