"""The commands that look after the database. All are safe while it is in use."""

from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli import flags
from stepwell.cli.location import Location, with_location
from stepwell.config.ages import seconds_of
from stepwell.config.options import Options
from stepwell.runtime import logs
from stepwell_store.protocol.errors import Code, StepwellError

commands = typer.Typer()


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The copy. It must not exist.")],
    project: flags.Project = Options.project,
    db: flags.Db = None,
) -> None:
    """Copy the store to one file, which --db opens as it is."""
    from stepwell_store.admin.backup import back_up

    position = back_up(Options(project, db).database, file.expanduser().absolute())
    typer.echo(logs.printable(f"{file}: holds all up to position {position}"))


@commands.command()
def verify(project: flags.Project = Options.project, db: flags.Db = None) -> None:
    """Check the database, every hash, every reference and every object.

    Exits 1 and names what is damaged. Changes nothing.
    """
    from stepwell.config.settings import load_settings
    from stepwell_store.admin.verify import count_objects, find_damage
    from stepwell_store.objects import transfers
    from stepwell_store.objects.bucket import Bucket

    options = Options(project, db)
    path, bucket, count = options.database, None, 0
    if count_objects(path):
        if (storage := load_settings(options.project).storage) is None:
            raise transfers.not_configured(f"Some files of {path} are")
        bucket = Bucket(storage.url)
    for damage in find_damage(path, bucket):
        count += 1
        typer.echo(logs.printable(f"{damage.part}: {damage.description}"))
    if count:
        raise StepwellError(
            Code.STORE_DAMAGED,
            f"{path} is damaged (findings: {count}). Keep it, and restore a backup.",
        )
    typer.echo(logs.printable(f"{path}: ok"))


@commands.command()
@with_location
def prune(
    location: Location,
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="How long idle: 90s, 15m, 12h, 30d or 2w.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
) -> None:
    """Delete idle threads, and idle runs that have no thread, for good."""
    if (seconds := seconds_of(older_than)) is None:
        problem = "give a number and one of s, m (minutes), h, d and w, as in 30d."
        raise typer.BadParameter(problem, param_hint="--older-than")
    with location.connect("change") as (connection, out):
        pruned = connection.client.prune(seconds, dry_run=dry_run)
        rows = [("thread", name) for name in pruned.threads] + [("run", n) for n in pruned.runs]
        out.table(pruned, ("kind", "id"), rows, "Nothing has been idle that long.")
        if rows and not out.is_json:
            out.note(f"{'Would delete' if dry_run else 'Deleted'} {len(rows):,} in all.")
