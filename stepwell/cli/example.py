"""The command that shows Stepwell at work."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from stepwell.runtime import logs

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
