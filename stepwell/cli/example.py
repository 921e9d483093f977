"""The command that shows Stepwell at work."""

import logging

import typer

from stepwell import logs

commands = typer.Typer()


@commands.command()
def demo() -> None:
    """Run a bundled example, and print its events, files and a diff."""
    from stepwell.demo.job import run

    logs.configure(logging.WARNING)
    run()
