"""Submitting runs and waiting for them."""

import time
import uuid
from collections.abc import Mapping
from typing import Any

from stepwell.client import exchanges, targets
from stepwell.client.operations import Operation, Pause
from stepwell.client.server import Server, route
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.resources import Run, camel

_POLL_SECONDS = 30


def run_body(request: Mapping[str, Any]) -> JsonObject:
    """A run's request as the API takes it. The key is chosen here, once for all its tries."""
    given = {camel(name): value for name, value in request.items() if value is not None}
    if "workflow" in given:
        given["workflow"] = targets.name_of(given["workflow"])
    if "arguments" in given:
        given["arguments"] = targets.plain(given["arguments"])
    return {"idempotencyKey": uuid.uuid4().hex} | given


def submit(server: Server, request: Mapping[str, Any]) -> Operation[Run]:
    sent = yield from exchanges.mutate(server, "POST", "/v1/runs", run_body(request))
    return Run.from_json(sent)


def wait(server: Server, run_id: str, timeout: float | None = None) -> Operation[Run]:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        seconds = round(min(max(deadline - time.monotonic(), 0), _POLL_SECONDS), 3)
        sent = yield from exchanges.get(server, route("run", run_id), {"wait": seconds}, seconds)
        if (run := Run.from_json(sent)).has_ended:
            return run
        if time.monotonic() >= deadline:
            raise StepwellError(
                Code.CLIENT_TIMEOUT,
                f"The run {run_id} is still {run.status} after {timeout:g} s. It goes on: "
                "wait again, or cancel it.",
            )
        yield Pause(0.05)  # A server that is stopping answers at once.


def one_step(server: Server, thread_id: str, step: JsonObject) -> Operation[Run]:
    """Run one step in a thread, to its end."""
    route("thread", thread_id)
    run = yield from submit(server, {"script": [step], "thread_id": thread_id})
    return (yield from wait(server, run.id))


def tool_call(name: str, arguments: JsonObject) -> JsonObject:
    return {"type": "tool.call", "toolName": name, "arguments": arguments}
