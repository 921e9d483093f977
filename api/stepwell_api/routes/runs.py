"""Submitting, reading and steering runs."""

import time
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.backend.services import Backend, backend_of
from stepwell_api.http import bodies, parameters, responses
from stepwell_api.http.requests import BatchRequest, RunRequest
from stepwell_api.routes import submissions
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import Cancel, Resume, Submission, Submit
from stepwell_store.read import runs


async def create(request: Request) -> Response:
    backend, key = backend_of(request), _header_key(request)

    def prepare(sent: Json) -> Submission:
        run = bodies.validate(RunRequest, sent)
        return submissions.prepare(run, sent, key, backend.policy)

    wanted = await bodies.read(request, prepare)
    (outcome,) = await backend.command(Submit([wanted]))
    return responses.json(await _submitted(backend, wanted, *outcome), 202)


async def create_batch(request: Request) -> Response:
    backend, key = backend_of(request), _header_key(request)

    def prepare(sent: Json) -> list[Submission]:
        prepared = []
        for index, run in enumerate(bodies.validate(BatchRequest, sent).runs):
            own_key = None if run.idempotency_key or not key else f"{key}#{index}"
            try:
                one = submissions.prepare(run, sent["runs"][index], own_key, backend.policy)
            except StepwellError as error:
                raise StepwellError(error.code, f"runs[{index}]: {error.message}") from None
            prepared.append(one)
        return prepared

    wanted = await bodies.read(request, prepare)
    outcomes = await backend.command(Submit(wanted))

    async def chunks() -> AsyncIterator[bytes]:
        """Streamed, since each run that is a repeat may have ended with a large output."""
        chunk = bytearray(b'{"runs":[')
        for index, (submission, outcome) in enumerate(zip(wanted, outcomes, strict=True)):
            chunk += b"," if index else b""
            chunk += codec.dumps(await _submitted(backend, submission, *outcome))
            if len(chunk) >= limits.MIB:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk + b"]}")

    return responses.streamed_json(chunks(), 202)


async def get(request: Request) -> Response:
    backend, run_id = backend_of(request), request.path_params["run"]
    if seconds := parameters.seconds(request, "wait", 60):
        await _wait(backend, run_id, time.monotonic() + seconds)
    return responses.json(backend.read.run(runs.get, run_id))


async def page(request: Request) -> Response:
    wanted = runs.Filter(
        status=parameters.choice(request, "status", runs.STATUSES),
        thread_id=request.query_params.get("threadId"),
        metadata=parameters.metadata(request),
        created_after=parameters.moment(request, "createdAfter", 0),
    )
    before, limit = parameters.cursor(request, parameters.LARGEST), parameters.limit(request)
    found, last = await backend_of(request).read.run_in_thread(runs.page, wanted, before, limit)
    return responses.json({"runs": found, "nextCursor": parameters.next_cursor(last)})


async def submitted(request: Request) -> Response:
    read = backend_of(request).read
    return responses.json(await read.run_in_thread(runs.request, request.path_params["run"]))


async def cancel(request: Request) -> Response:
    return await _steer(request, Cancel(request.path_params["run"]))


async def resume(request: Request) -> Response:
    return await _steer(request, Resume(request.path_params["run"]))


async def _steer(request: Request, command: Cancel | Resume) -> Response:
    return responses.json(await backend_of(request).command(command))


async def _wait(backend: Backend, run_id: str, end: float) -> None:
    head = backend.read.run(runs.head, run_id)
    if head.ended:
        return
    with backend.changes.following(("end", head.id)) as signal:
        while not (backend.changes.closed or backend.read.run(runs.head, run_id).ended):
            if not await signal.wait(end - time.monotonic()):
                return


def _header_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= 255:
        raise parameters.invalid("Idempotency-Key", key, "1 to 255 characters")
    return key


async def _submitted(
    backend: Backend, submission: Submission, run_id: str, created_at: str | None
) -> JsonObject:
    if created_at is None:  # An earlier request made it.
        return await backend.read.run_in_thread(runs.get, run_id)
    return _queued(submission, created_at)


def _queued(submission: Submission, created_at: str) -> JsonObject:
    """A new run as it was committed, however far it has got since."""
    sent = submission.request
    return {
        "runId": submission.run_id,
        "threadId": sent.get("threadId"),
        "status": "queued",
        "createdAt": created_at,
        **dict.fromkeys(("startedAt", "endedAt", "output", "error")),
        "priority": sent.get("priority") or "normal",
        "metadata": sent.get("metadata"),
    }
