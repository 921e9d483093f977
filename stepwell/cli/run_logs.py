"""The command that shows what a run's attempts have logged."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.location import Location, with_location
from stepwell.cli.runs import RunId

if TYPE_CHECKING:
    from stepwell.cli.output import Output
    from stepwell_store.protocol.logs import AttemptLog

commands = typer.Typer()

_COLOURS = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}


@commands.command()
@with_location
def logs(
    location: Location,
    run: RunId,
    step: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only this step's.")] = None,
) -> None:
    """Print the logging records and tracebacks of a run's attempts."""
    with location.connect("read") as (connection, out):
        found = connection.client.runs.logs(run, step_id=f"{run}:{step}" if step else None)
        if out.is_json:
            out.json(found)
            return
        for attempt in found:
            _show(out, attempt)
        if not found:
            out.note("No logs. Those of an attempt are stored when it ends.")
        if next(connection.client.runs.list(parent_id=run), None):
            out.note(f"Its children have logs of their own: stepwell runs --parent {run}")


def _show(out: "Output", attempt: "AttemptLog") -> None:
    """What a tool wrote is indented further than a record's start, so it cannot pass for one."""
    out.line(out.styled(f"{attempt.step_id} attempt {attempt.attempt}", bold=True))
    for record in attempt.records:
        time, level = record["timestamp"], record["level"]
        if out.is_terminal:
            time = f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S}"
        first, *rest = _lines(out, record["message"])
        head = f"{out.styled(time)} {out.styled(f'{level:7}', _COLOURS.get(level))}"
        out.line("\n    ".join([f"  {head} {out.styled(record['logger'])}: {first}", *rest]))
    if attempt.traceback:
        out.line("\n    ".join(["  It raised:", *_lines(out, attempt.traceback)]))
    if attempt.truncated:
        out.line("  Some of this attempt's log was cut.")


def _lines(out: "Output", text: str) -> list[str]:
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return ["\t".join(map(out.styled, line.split("\t"))) for line in lines]
