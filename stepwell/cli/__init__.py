"""The `stepwell` command. Commands import what they run when they run, so `--help` is quick."""

import logging
import sys
from typing import Annotated

import typer

from stepwell import _NEEDS_UNIX
from stepwell.cli import (
    approvals,
    files,
    folders,
    history,
    maintenance,
    processes,
    project,
    restore,
    run_logs,
    runs,
    schedules,
    single_files,
    tenants,
    usage,
)
from stepwell.runtime import logs
from stepwell_store.protocol.errors import Code, StepwellError

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for group in (
    project,
    runs,
    run_logs,
    schedules,
    approvals,
    files,
    single_files,
    folders,
    history,
    usage,
    tenants,
    processes,
    maintenance,
    restore,
):
    app.add_typer(group.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"stepwell {version('stepwell')}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Durable tool steps and versioned file workspaces for AI agents."""
    logs.configure()
    if sys.platform == "win32":
        raise StepwellError(Code.SYSTEM_UNSUPPORTED, _NEEDS_UNIX)


def main() -> None:
    try:
        app(prog_name="stepwell")
    except StepwellError as error:
        if logs.is_json():
            fields = {"code": error.code, "error": error.message}
            logging.getLogger("stepwell").error("stepwell.failed", extra={"fields": fields})
        else:
            typer.echo(logs.printable(f"error: {error.code}: {error.message}"), err=True)
        sys.exit(3 if error.code == Code.CLIENT_UNREACHABLE else 1)
