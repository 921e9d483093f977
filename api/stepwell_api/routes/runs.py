"""Submitting, reading, steering and deleting runs."""

import time
from collections.abc import AsyncIterator
from typing import Annotated, get_args

from starlette.responses import Response

from stepwell_api.auth.guards import Access
from stepwell_api.backend.services import Backend
from stepwell_api.backend.wakeups import RunTopic
from stepwell_api.http import responses
from stepwell_api.http.bodies import JsonBody
from stepwell_api.http.buffers import Buffer
from stepwell_api.http.requests import BatchRequest, RunRequest, SignalRequest
from stepwell_api.routes import submissions
from stepwell_api.routing import parameters
from stepwell_api.routing.answers import TEXT, TIME, answer, enum
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Before, Limit, MetadataFilter, Parameter
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Cancel, DeleteRun, Resume, Submission, Submit
from stepwell_store.protocol.resources import (
    Kind,
    Run,
    RunStatus,
    TokenUsage,
    WaitType,
    by_json_key,
    json_keys,
)
from stepwell_store.read import runs

_BLANK_RUN = dict.fromkeys(json_keys(Run).values()) | {"usage": by_json_key(TokenUsage())}
_STATUS = Parameter("status", "Only runs with this status.", enum(*runs.STATUSES), is_filter=True)
_CREATED_AFTER = Parameter(
    "createdAfter", "Only runs created after this time.", TIME, is_filter=True
)
_KIND = Parameter("kind", "Only runs of this kind.", enum(*get_args(Kind)), is_filter=True)
_PARENT = Parameter(
    "parentId",
    "Only this run's children. `none` leaves out all children.",
    is_filter=True,
    errors=[Code.RUN_NOT_FOUND],
)
_WAITING_FOR = Parameter(
    "waitingFor", "Only runs that wait for this.", enum(*get_args(WaitType)), is_filter=True
)
_SCHEDULE = Parameter("scheduleId", "Only runs that this schedule submitted.", is_filter=True)
_WAIT = Parameter(
    "wait",
    "Hold the answer until the run ends, for at most this many seconds.",
    {"type": "number", "minimum": 0, "maximum": 60, "default": 0},
)


def _idempotency_key(description: str) -> Parameter:
    schema = TEXT | {"minLength": 1, "maxLength": 255}
    return Parameter("Idempotency-Key", description, schema, place="header")


IdempotencyKey = Annotated[
    str | None, _idempotency_key("The same key and request give the same run.")
]


@Endpoint(
    "POST /v1/runs", {202: answer("The run, which is on disk.", "Run")}, errors=submissions.ERRORS
)
async def create_run(
    backend: Backend,
    key: IdempotencyKey,
    traceparent: parameters.Traceparent,
    body: JsonBody[RunRequest],
) -> Json:
    """Submit a run.

    A run has a `script`, a `message` or a `workflow`. `arguments` goes with a workflow. With a
    message go `instructions`, `tools`, `model`, `maxTurns`, `maxTokens`, `outputSchema` and
    `attachments`.
    """
    wanted = await body.read_with(
        lambda run, sent: submissions.prepare(run, sent, key, backend.policy, traceparent)
    )
    if schema := wanted.request.get("outputSchema"):
        await backend.budgets.schemas.check({"": schema})
    return await submit(backend, wanted)


async def submit(backend: Backend, wanted: Submission) -> JsonObject:
    ((run_id, created_at, *rest),) = await backend.command(Submit([wanted]))
    if created_at is None:  # An earlier request made it.
        return await backend.read.run_in_thread(runs.get, run_id)
    return _new_run(wanted, created_at, *rest)


@Endpoint(
    "POST /v1/runs/batch",
    {202: answer("The runs, in the order given.", "RunBatch")},
    errors=submissions.ERRORS,
)
async def create_runs(
    backend: Backend,
    key: Annotated[str | None, _idempotency_key("For the runs that have no key of their own.")],
    traceparent: parameters.Traceparent,
    body: JsonBody[BatchRequest],
) -> Response:
    """Submit many runs, all or none."""

    def prepare(batch: BatchRequest, sent: Json) -> list[Submission]:
        prepared = []
        for index, run in enumerate(batch.runs):
            own_key = None if run.idempotency_key or not key else f"{key}#{index}"
            try:
                one = submissions.prepare(
                    run, sent["runs"][index], own_key, backend.policy, traceparent
                )
            except StepwellError as error:
                raise StepwellError(error.code, f"runs[{index}]: {error.message}") from None
            prepared.append(one)
        return prepared

    wanted = await body.read_with(prepare)
    schemas = (run.request.get("outputSchema") for run in wanted)
    await backend.budgets.schemas.check({f"runs[{n}]: ": s for n, s in enumerate(schemas) if s})
    outcomes = await backend.command(Submit(wanted))
    if all(created_at for _, created_at, *_ in outcomes):
        made = [_new_run(run, *made) for run, (_, *made) in zip(wanted, outcomes, strict=True)]
        return responses.json({"runs": made}, 202)

    # Streamed, since each run that is a repeat may have ended with a large output.
    new, sizes = Buffer(), []
    for submission, (_, created_at, *rest) in zip(wanted, outcomes, strict=True):
        encoded = codec.dumps(_new_run(submission, created_at, *rest)) if created_at else b""
        new.write(encoded)
        sizes.append(len(encoded))

    async def chunks() -> AsyncIterator[bytes]:
        start = 0
        yield b'{"runs":['
        for index, ((run_id, *_), size) in enumerate(zip(outcomes, sizes, strict=True)):
            comma = b"," if index else b""
            if size:
                yield comma + new.read(start, size)
            else:
                yield comma + codec.dumps(await backend.read.run_in_thread(runs.get, run_id))
            start += size
        yield b"]}"

    return responses.streamed_json(chunks(), 202)


@Endpoint("GET /v1/runs", {200: answer("Newest first.", "RunPage")}, access=Access.THREAD_FILTER)
async def list_runs(
    backend: Backend,
    status: Annotated[str | None, _STATUS],
    thread_id: Annotated[str | None, parameters.THREAD],
    created_after: Annotated[int | None, _CREATED_AFTER],
    metadata: MetadataFilter,
    kind: Annotated[str | None, _KIND],
    parent_id: Annotated[str | None, _PARENT],
    waiting_for: Annotated[str | None, _WAITING_FOR],
    tenant: parameters.TenantFilter,
    schedule_id: Annotated[str | None, _SCHEDULE],
    before: Before,
    limit: Limit,
) -> Json:
    """List runs."""
    wanted = runs.Filter(
        status=status,
        thread_id=thread_id,
        metadata=metadata,
        created_after=created_after or 0,
        kind=kind,
        parent_id=parent_id,
        waiting_for=waiting_for,
        tenant=tenant,
        schedule_id=schedule_id,
    )
    found, last = await backend.read.run_in_thread(runs.page, wanted, before, limit)
    return {"runs": found, "nextCursor": parameters.next_cursor(last)}


@Endpoint("GET /v1/runs/{run}", {200: answer("The run, whether or not it has ended.", "Run")})
async def get_run(backend: Backend, run: str, wait: Annotated[float, _WAIT]) -> Json:
    """Get a run, or wait for it."""
    if wait:
        await _wait(backend, run, time.monotonic() + wait)
    return backend.read.run(runs.get, run)


@Endpoint("GET /v1/runs/{run}/request", {200: answer("As it was submitted.", "RunRequest")})
async def get_run_request(backend: Backend, run: str) -> Json:
    """Get the request that made a run."""
    return await backend.read.run_in_thread(runs.request, run)


@Endpoint(
    "POST /v1/runs/{run}/cancel",
    {200: answer("The run. One that had already ended is as it was.", "Run")},
)
async def cancel_run(backend: Backend, run: str) -> Json:
    """Cancel a run."""
    return await backend.command(Cancel(run))


@Endpoint(
    "POST /v1/runs/{run}/resume",
    {200: answer("The run, queued again at its failed step.", "Run")},
    errors=[Code.RUN_NOT_RESUMABLE, Code.TENANT_DELETING],
)
async def resume_run(backend: Backend, run: str) -> Json:
    """Resume a failed run."""
    return await backend.command(Resume(run))


@Endpoint(
    "POST /v1/runs/{run}/signals",
    {202: answer("The signal is on disk, and is kept until the workflow receives it.")},
    errors=submissions.SIGNAL_ERRORS,
)
async def signal_run(
    backend: Backend,
    run: str,
    key: Annotated[str | None, _idempotency_key("The same key and signal are kept once.")],
    body: JsonBody[SignalRequest],
) -> None:
    """Send a workflow a signal."""
    signal = await body.read_with(
        lambda valid, sent: submissions.prepare_signal(run, valid, sent, key, backend.policy)
    )
    await backend.command(signal)


@Endpoint(
    "DELETE /v1/runs/{run}",
    {204: answer("The run, its events and its files are gone.")},
    errors=[Code.RUN_HAS_PARENT, Code.RUN_IN_THREAD, Code.RUN_UNFINISHED],
)
async def delete_run(backend: Backend, run: str) -> None:
    """Delete a run that has no thread."""
    await backend.command(DeleteRun(run))


async def _wait(backend: Backend, run_id: str, end: float) -> None:
    head = backend.read.run(runs.head, run_id)
    if head.ended:
        return
    with backend.changes.following(RunTopic(head.id, only_end=True)) as signal:
        while not (backend.changes.closed or backend.read.run(runs.head, run_id).ended):
            if not await signal.wait(end - time.monotonic()):
                return


def _new_run(
    submission: Submission, created_at: str, behind: str | None, tenant: str | None
) -> JsonObject:
    """As it was committed, however far it has got since."""
    return _BLANK_RUN | {
        "runId": submission.run_id,
        "threadId": submission.thread_id,
        "status": RunStatus.QUEUED,
        "createdAt": created_at,
        "priority": submission.priority,
        "metadata": submission.metadata,
        "kind": submission.run_kind,
        "name": submission.workflow,
        "waitingFor": behind and {"type": "thread", "runId": behind},
        "tenant": tenant,
    }
