"""The command that turns a copy of a store into the database."""

from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli import flags
from stepwell.config.options import Options
from stepwell.runtime import logs

commands = typer.Typer()


@commands.command()
def restore(
    source: Annotated[
        Path,
        typer.Argument(metavar="SOURCE", help="A backup, or any other copy of a database."),
    ],
    project: flags.Project = Options.project,
    db: flags.Db = None,
) -> None:
    """Verify a copy of a store and install it as --db.

    No event position is given out twice. Never replaces a file, and does not change SOURCE.
    """
    from stepwell_store.admin import restore as restoring
    from stepwell_store.admin.verify import count_objects, find_damage

    def count_damage(copy: Path) -> int:
        count = 0
        for damage in find_damage(copy):
            count += 1
            typer.echo(logs.printable(f"{damage.part}: {damage.description}"))
        return count

    target = Options(project, db).database
    held = restoring.restore(source.expanduser().absolute(), target, count_damage)
    typer.echo(
        logs.printable(
            f"{target}: verified, and holds all up to position {held.position} "
            f"(runs: {held.runs:,})"
        )
    )
    if objects := count_objects(target):
        typer.echo(
            f"It names {objects:,} objects, which were not read. `stepwell verify` does that."
        )
    typer.echo(
        "Make sure that the old writer has stopped, then start `stepwell serve` or "
        "`stepwell writer` on this file.\nNew events skip the positions that may have been lost."
    )
