"""The commands that look after the database. Both are safe while it is in use."""

from pathlib import Path
from typing import Annotated

import typer

from stepwell import logs
from stepwell.cli import flags
from stepwell.options import Options
from stepwell_store.errors import StepwellError

commands = typer.Typer()


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The copy. It must not exist.")],
    project: flags.Project = Options.project,
    db: flags.Db = None,
) -> None:
    """Copy the store to one file, which --db opens as it is."""
    from stepwell_store.backup import back_up

    position = back_up(Options(project, db).database, file.expanduser().absolute())
    typer.echo(logs.printable(f"{file}: holds all up to position {position}"))


@commands.command()
def verify(project: flags.Project = Options.project, db: flags.Db = None) -> None:
    """Check the database, every hash and every reference.

    Exits 1 and names what is damaged. Changes nothing.
    """
    from stepwell_store.verify import find_damage

    path, count = Options(project, db).database, 0
    for damage in find_damage(path):
        count += 1
        typer.echo(logs.printable(f"{damage.part}: {damage.description}"))
    if count:
        raise StepwellError(
            "store.damaged",
            f"{path} is damaged (findings: {count}). Keep it, and restore a backup.",
        )
    typer.echo(logs.printable(f"{path}: ok"))
