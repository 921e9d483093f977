"""What a run's attempts have logged."""

from collections.abc import AsyncIterator
from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.auth.guards import rights_of
from stepwell_api.backend.services import Backend
from stepwell_api.http import responses
from stepwell_api.routing import parameters
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Parameter
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.read import logs

_STEP = Parameter("stepId", "Only this step's attempts.")


@Endpoint(
    "GET /v1/runs/{run}/logs",
    {200: answer("In order. Attempts that logged nothing are left out.", "Logs")},
)
async def get_run_logs(
    request: Request, backend: Backend, run: str, step_id: Annotated[str | None, _STEP]
) -> Response:
    """Get the `logging` records and the traceback of each attempt.

    A thread's token cannot read them.
    """
    if rights_of(request).thread_id is not None:
        message = "A thread's token cannot read logs. Use the read token or the full token."
        raise StepwellError(Code.AUTH_FORBIDDEN, message)
    first, last = 0, parameters.LARGEST
    if step_id is not None:
        first = last = _step_number(run, step_id)
    start = await backend.read.run_in_thread(logs.page, run, (first, 0), last)

    async def chunks() -> AsyncIterator[bytes]:
        page = start
        yield b'{"logs":[' + b",".join(page.logs)
        while page.next_after:
            page = await backend.read.run_in_thread(logs.page, run, page.next_after, last)
            yield b"".join(b"," + each for each in page.logs)
        yield b"]}"

    return responses.streamed_json(chunks())


def _step_number(run_id: str, step_id: str) -> int:
    owner, _, number = step_id.strip().rpartition(":")
    if owner != run_id or not (number.isascii() and number.isdigit() and len(number) < 19):
        raise parameters.invalid("stepId", step_id, "this run's ID, a colon and a step's number")
    return int(number)
