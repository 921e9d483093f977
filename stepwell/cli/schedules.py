"""The commands that set, list and steer schedules."""

import json
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stepwell.cli import flags
from stepwell.cli.location import PLACE, Location, with_location
from stepwell.cli.messages import MessageOptions
from stepwell.cli.runs import Limit
from stepwell.cli.tenants import OnlyTenant
from stepwell.cli.work import Work
from stepwell.config.ages import seconds_of

if TYPE_CHECKING:
    from stepwell.cli.output import Output
    from stepwell.runtime.discovery import Connection
    from stepwell_store.protocol.schedules import Schedule

commands = typer.Typer()
_changes = typer.Typer(no_args_is_help=True, help="Set, pause, resume or delete a schedule.")
commands.add_typer(_changes, name="schedule")

ScheduleId = Annotated[str, typer.Argument(metavar="ID", help="The schedule's ID.")]

_HEADS = ("schedule", "when", "zone", "state", "next", "last run", "tenant", "problem")
_MESSAGE_FLAGS = ("model", "max_turns", "max_tokens", "output_schema", "attach_path")


@commands.command()
@with_location
def schedules(
    location: Location,
    schedule: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this one in full.")
    ] = None,
    tenant: OnlyTenant = None,
    limit: Limit = 50,
) -> None:
    """List schedules, or show one with its run."""
    if schedule is not None and tenant is not None:
        raise typer.BadParameter("give ID or --tenant, not both.")
    with location.connect("read") as (connection, out):
        if schedule is not None:
            one = connection.client.schedules.get(schedule)
            out.json(one) if out.is_json else _show(out, one)
            return
        listing = connection.client.schedules.list(tenant=tenant)
        found = list(islice(listing, limit or None))
        out.table(found, _HEADS, [_row(each) for each in found], "No schedules.")
        if next(listing, None):
            out.note("There are more; --limit 0 lists all.")


@_changes.command("set")
@with_location
@flags.group("asking", MessageOptions, *_MESSAGE_FLAGS)
@flags.group("work", Work)
def put(
    location: Location,
    asking: MessageOptions,
    work: Work,
    schedule: ScheduleId,
    cron: Annotated[
        str | None, typer.Option(metavar="LINE", help='Its times, as in "0 3 * * *".')
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Once: at this time, or this long from now, as in 2h."),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="As in Europe/Paris. Without it, --cron is in UTC."),
    ] = None,
    overlap: Annotated[
        Literal["skip", "queue"],
        typer.Option(case_sensitive=False, help="What a time does while the last run goes on."),
    ] = "skip",
    paused: Annotated[bool, typer.Option("--paused", help="Do not fire until resumed.")] = False,
) -> None:
    """Create or replace a schedule. Its run is given as for `stepwell run`."""
    from stepwell.client.threads import ensure_thread

    if (cron is None) == (at is None):
        raise typer.BadParameter("give either --cron LINE or --at WHEN.")
    moment = None if at is None else _moment(at)
    _check_times(cron, timezone)
    request, _ = work.read(asking)
    with location.connect("submit") as (connection, out):
        if work.thread is not None:
            ensure_thread(connection.client.threads, work.thread, work.tenant)
        made = connection.client.schedules.put(
            *(schedule, request),
            cron=cron,
            at=moment,
            timezone=timezone and timezone.strip(),
            overlap=overlap,
            paused=paused,
        )
        _report(connection, out, made)


@_changes.command()
@with_location
def pause(location: Location, schedule: ScheduleId) -> None:
    """Submit no more runs until it is resumed."""
    with location.connect("change") as (connection, out):
        _report(connection, out, connection.client.schedules.pause(schedule))


@_changes.command()
@with_location
def resume(location: Location, schedule: ScheduleId) -> None:
    """Let a paused schedule fire again."""
    with location.connect("change") as (connection, out):
        _report(connection, out, connection.client.schedules.resume(schedule))


@_changes.command()
@flags.group("location", Location, *PLACE)
def delete(location: Location, schedule: ScheduleId) -> None:
    """Remove a schedule. Its runs stay."""
    with location.connect("change") as (connection, _):
        connection.client.schedules.delete(schedule)


def _check_times(line: str | None, zone: str | None) -> None:
    """Before the thread is made, so that a slip leaves none behind."""
    from stepwell_store.protocol.cron import checked_line, checked_zone
    from stepwell_store.protocol.errors import Code, StepwellError

    for flag, text, check in ("--cron", line, checked_line), ("--timezone", zone, checked_zone):
        try:
            if text is not None:
                check(text)
        except ValueError as error:
            raise StepwellError(Code.REQUEST_INVALID, f"{flag} is wrong: {error}.") from None


def _moment(text: str) -> datetime:
    try:
        if (seconds := seconds_of(text)) is not None:
            return datetime.now(UTC) + timedelta(seconds=seconds)
        return datetime.fromisoformat(text.strip().upper())
    except (ValueError, OverflowError):
        problem = "give a time or a delay, as in 2030-03-01T09:00, 2030-03-01T09:00Z or 2h."
        raise typer.BadParameter(problem, param_hint="--at") from None


def _report(connection: "Connection", out: "Output", schedule: "Schedule") -> None:
    out.table(schedule, _HEADS, [_row(schedule)], "")
    if connection.is_embedded and schedule.next_at:
        out.note("No server is running. For it to fire on time, start `stepwell serve`.")


def _state(schedule: "Schedule") -> str:
    return "paused" if schedule.paused else "active" if schedule.next_at else "finished"


def _row(schedule: "Schedule") -> tuple[object, ...]:
    return (
        *(schedule.id, schedule.cron or schedule.at, schedule.timezone, _state(schedule)),
        *(schedule.next_at, schedule.last_run_id, schedule.tenant),
        schedule.problem and schedule.problem["code"],
    )


def _show(out: "Output", schedule: "Schedule") -> None:
    from stepwell.cli.output import as_json

    problem = schedule.problem
    run = json.dumps(schedule.run, default=as_json, ensure_ascii=False, indent=2)
    out.fields(
        {
            "schedule": [schedule.id],
            "state": [_state(schedule)],
            "cron": [schedule.cron],
            "at": [schedule.at],
            "zone": [schedule.timezone],
            "overlap": [schedule.overlap],
            "tenant": [schedule.tenant],
            "next": [schedule.next_at],
            "last": [schedule.last_at],
            "last run": [schedule.last_run_id],
            "problem": [problem and f"{problem['code']}: {problem['message']}"],
            "run": run.split("\n"),
        }
    )
