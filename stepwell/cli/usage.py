"""The command that counts the models' tokens."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from stepwell.cli.location import Location, with_location
from stepwell.cli.tenants import OnlyTenant
from stepwell.config.ages import seconds_of

commands = typer.Typer()


@commands.command()
@with_location
def usage(
    location: Location,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="From this date or time, or this long ago, as in 7d."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Before this one.")] = None,
    tenant: OnlyTenant = None,
) -> None:
    """Count the models' requests and tokens, by tenant and model."""
    start, end = _moment(since, "--since"), _moment(until, "--until")
    with location.connect("read") as (connection, out):
        found = connection.client.usage(since=start, until=end, tenant=tenant)
        rows = [
            (
                *(u.tenant, u.model, u.requests, u.input_tokens, u.output_tokens),
                *(u.cache_read_tokens, u.cache_write_tokens),
            )
            for u in found
        ]
        heads = ("tenant", "model", "requests", "input", "output", "cache read", "cache write")
        out.table(found, heads, rows, "No requests to a model.")


def _moment(text: str | None, flag: str) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        if (seconds := seconds_of(text)) is not None:
            return datetime.now(UTC) - timedelta(seconds=seconds)
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    problem = "give a date, a time or an age, as in 2026-03-01, 2026-03-01T09:00Z or 7d."
    raise typer.BadParameter(problem, param_hint=flag)
