"""Putting, reading and deleting schedules."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, model_validator

from stepwell_api.backend.services import Backend, Policy
from stepwell_api.http.bodies import JsonBody
from stepwell_api.http.requests import Body, Key, RunRequest, Tenant, WriteStep
from stepwell_api.routes import submissions
from stepwell_api.routing import parameters
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Before, Limit, TenantFilter, next_cursor
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.cron import checked_line, checked_zone
from stepwell_store.protocol.errors import MEANINGS, Code, StepwellError, quoted
from stepwell_store.protocol.messages import DeleteSchedule, PutSchedule
from stepwell_store.protocol.schedules import refusal
from stepwell_store.read import schedules

_ID: TypeAdapter[str] = TypeAdapter(Tenant)  # The rule of every name that stands in a path.


def _time(text: str) -> str:
    try:
        year = datetime.fromisoformat(text := text.strip().upper()).year
    except ValueError:
        year = 0
    if not 1971 <= year <= 9998:
        raise ValueError(f"{quoted(text)} is not an ISO 8601 time such as 2030-01-31T09:00:00Z")
    return text


class ScheduleRequest(Body):
    """It has a `cron` line, or fires once `at` a time. Both are read in `timezone`, which is UTC
    by default. `overlap` says what a time does while the last run has not ended."""

    cron: Annotated[Key, AfterValidator(checked_line)] | None = None
    at: Annotated[Key, AfterValidator(_time)] | None = Field(
        default=None, description="An ISO 8601 time. One that has passed fires at once."
    )
    timezone: Annotated[Key, AfterValidator(checked_zone)] | None = None
    run: RunRequest
    overlap: Literal["skip", "queue"] | None = None
    paused: bool | None = None

    @model_validator(mode="after")
    def _has_times(self) -> "ScheduleRequest":
        if (self.cron is None) == (self.at is None):
            raise ValueError("a schedule needs either `cron` or `at`")
        return self


@Endpoint(
    "PUT /v1/schedules/{schedule}",
    {200: answer("The schedule, which is on disk.", "Schedule")},
    errors=[Code.TENANT_DELETING, Code.STEP_TOO_LARGE]
    + [code for code in submissions.ERRORS if MEANINGS[code].status == 400],
)
async def put_schedule(backend: Backend, schedule: str, body: JsonBody[ScheduleRequest]) -> Json:
    """Create or replace a schedule.

    Putting it again fires no time twice. Its `run` may have no `idempotencyKey` and no upload.
    """
    try:
        _ID.validate_python(schedule)
    except ValidationError:
        wanted = "up to 255 characters, with no control character or outer space, and not just dots"
        raise parameters.invalid("schedule", schedule, wanted) from None
    definition = await body.read_with(lambda valid, sent: _define(valid, sent, backend.policy))
    if schema := definition["run"].get("outputSchema"):
        await backend.budgets.schemas.check({"`run` would be refused: ": schema})
    return await backend.command(PutSchedule(schedule, definition))


@Endpoint("GET /v1/schedules", {200: answer("Newest first.", "SchedulePage")})
async def list_schedules(
    backend: Backend, tenant: TenantFilter, before: Before, limit: Limit
) -> Json:
    """List schedules."""
    found, last = await backend.read.run_in_thread(schedules.page, before, limit, tenant)
    return {"schedules": found, "nextCursor": next_cursor(last)}


@Endpoint("GET /v1/schedules/{schedule}", {200: answer("The schedule.", "Schedule")})
async def get_schedule(backend: Backend, schedule: str) -> Json:
    """Get a schedule."""
    return await backend.read.run_in_thread(schedules.get, schedule)


@Endpoint("DELETE /v1/schedules/{schedule}", {204: answer("It is gone. Its runs stay.")})
async def delete_schedule(backend: Backend, schedule: str) -> None:
    """Delete a schedule."""
    await backend.command(DeleteSchedule(schedule))


def _define(wanted: ScheduleRequest, sent: JsonObject, policy: Policy) -> JsonObject:
    from zoneinfo import ZoneInfo

    if len(codec.dumps(sent["run"])) > limits.RESULT_BYTES:
        message = "A schedule's `run` may be 2 MiB as JSON. Keep larger data in its thread's files."
        raise StepwellError(Code.REQUEST_TOO_LARGE, message)
    try:
        _check_repeatable(wanted.run)
        submissions.prepare(wanted.run, sent["run"], None, policy)
    except StepwellError as error:
        raise refusal(error) from None
    zone, at = wanted.timezone or "UTC", None
    if wanted.at:
        moment = datetime.fromisoformat(wanted.at)
        at = clock.from_datetime(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)))
    return {
        "cron": wanted.cron,
        "at": at,
        "timezone": zone,
        "run": sent["run"],
        "overlap": wanted.overlap or "skip",
        "paused": bool(wanted.paused),
    }


def _check_repeatable(run: RunRequest) -> None:
    if run.idempotency_key is not None:
        message = "An `idempotencyKey` would allow one run in all. Leave it out: a time fires once."
        raise StepwellError(Code.REQUEST_INVALID, message)
    writes = (step for step in run.script or () if isinstance(step, WriteStep))
    if any(file.upload_id for step in writes for file in step.files):
        message = "An `uploadId` lasts only a day. Write the file to a thread, and name that."
        raise StepwellError(Code.REQUEST_INVALID, message)
