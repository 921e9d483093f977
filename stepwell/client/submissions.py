"""Submitting runs and waiting for them."""

import logging
import sys
import time
import uuid
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from stepwell.client import exchanges, messages, targets
from stepwell.client.operations import Operation, Pause
from stepwell.client.server import Server, route
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.resources import Run, camel

log = logging.getLogger("stepwell.client")

_POLL_SECONDS = 30
_PATIENCE_SECONDS = 10


def run_body(request: Mapping[str, Any]) -> JsonObject:
    """A run's request as the API takes it. The key is chosen here, once for all its tries."""
    return {"idempotencyKey": uuid.uuid4().hex} | run_request(request)


def run_request(request: Mapping[str, Any]) -> JsonObject:
    """The arguments of `runs.create` in the API's spelling."""
    given = {camel(name): value for name, value in request.items() if value is not None}
    if callable(given.get("script")) or isinstance(given.get("script"), str):
        raise StepwellError(
            Code.REQUEST_INVALID,
            "A 'script' is a list of steps. Give a workflow as create(workflow=…, arguments=…) and "
            "a message as create(message=…), or use client.run(tool, arguments).",
        )
    if "workflow" in given:
        given["workflow"] = targets.name_of(given["workflow"])
    if "arguments" in given:
        given["arguments"] = targets.plain(given["arguments"])
    if isinstance(given.get("tools"), list | tuple):
        given["tools"] = [targets.name_of(each) for each in given["tools"]]
    if "outputSchema" in given:
        given["outputSchema"] = messages.schema_of(given["outputSchema"])
    if "attachments" in given:
        given["attachments"] = messages.paths_of(given["attachments"])
    if "timeoutSeconds" in given:
        given["timeoutSeconds"] = exchanges.seconds(given["timeoutSeconds"])
    return given


def trace_headers() -> dict[str, str]:
    """The caller's current span. A program that has not imported OpenTelemetry has none."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        # Not the global propagator, which would send the caller's baggage too.
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def submit(server: Server, request: Mapping[str, Any]) -> Operation[Run]:
    body, headers = run_body(request), trace_headers()
    sent = yield from exchanges.mutate(server, "POST", "/v1/runs", body, headers=headers)
    return Run.from_json(sent)


def wait(server: Server, run_id: str, timeout: float | None = None) -> Operation[Run]:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        seconds = round(min(max(deadline - time.monotonic(), 0), _POLL_SECONDS), 3)
        if (run := (yield from _get(server, run_id, seconds))).has_ended:
            return run
        if time.monotonic() >= deadline:
            raise StepwellError(
                Code.CLIENT_TIMEOUT,
                f"The run {run_id} is still {run.status} after {timeout:g} s. It goes on: "
                "wait again, or cancel it.",
            )
        yield Pause(0.05)  # A server that is stopping answers at once.


def submit_and_wait(
    server: Server, request: Mapping[str, Any], timeout: float | timedelta | None
) -> Operation[Run]:
    run = yield from submit(server, request)
    return (yield from wait(server, run.id, exchanges.seconds(timeout)))


def one_step(server: Server, thread_id: str, step: JsonObject) -> Operation[Run]:
    """Run one step in a thread, to its end."""
    return (yield from finish(server, (yield from _submit_step(server, thread_id, step))))


def finish(server: Server, run: Run) -> Operation[Run]:
    """Wait for a short run, with a warning if something holds it up."""
    run, held = yield from _until_held(server, run)
    if held is None:
        return run
    log.warning("The run %s cannot end yet: %s.", run.id, _cause(held))
    return (yield from wait(server, run.id))


def one_step_for_model(server: Server, thread_id: str, step: JsonObject) -> Operation[Run]:
    """Likewise, but a wait that may last days is an error, which a model can pass on."""
    run, held = yield from _until_held(server, (yield from _submit_step(server, thread_id, step)))
    if held is None:
        return run
    if held.id == run.id:
        raise StepwellError(
            Code.APPROVAL_PENDING,
            f"The change is not made yet: {_cause(held)}. Do not repeat it. It is made if they "
            "approve, and no file tool works until they decide. Tell the user.",
        )
    sent = yield from exchanges.mutate(server, "POST", f"{route('run', run.id)}/cancel")
    if (run := Run.from_json(sent)).status != "cancelled":  # Its turn came just then.
        return run
    message = f"Nothing was done, since {_cause(held)}. Tell the user, and try again afterwards."
    raise StepwellError(Code.THREAD_BUSY, message)


def _submit_step(server: Server, thread_id: str, step: JsonObject) -> Operation[Run]:
    route("thread", thread_id)
    return submit(server, {"script": [step], "thread_id": thread_id})


def _until_held(server: Server, run: Run) -> Operation[tuple[Run, Run | None]]:
    """The run, and unless it has ended, the run whose long wait keeps it from ending."""
    started, seconds = time.monotonic(), 0.25
    while not (run := (yield from _get(server, run.id, seconds))).has_ended:
        front = run
        if run.waiting_for and run.waiting_for["type"] == "thread":
            front = yield from _get(server, run.waiting_for["runId"], 0)
        kind = front.waiting_for and front.waiting_for["type"]
        is_late = time.monotonic() - started > _PATIENCE_SECONDS
        is_slow = front is not run and kind in ("sleep", "children", "limit")
        if kind in ("approval", "signal") or (is_late and is_slow):
            return run, front
        seconds = min(2 * seconds, _PATIENCE_SECONDS)
        yield Pause(0.05)
    return run, None


def _cause(held: Run) -> str:
    assert held.waiting_for
    if approval := held.waiting_for.get("approvalId"):
        return f"the run {held.id} waits for a person to decide (stepwell approvals {approval})"
    if held.waiting_for["type"] == "limit":
        return f"the run {held.id} of this thread waits for a rate or concurrency limit"
    return f"the run {held.id} of this thread is waiting ({held.waiting_for['type']})"


def _get(server: Server, run_id: str, seconds: float) -> Operation[Run]:
    """The run once it has ended, or as it is after that long."""
    sent = yield from exchanges.get(server, route("run", run_id), {"wait": seconds}, seconds)
    return Run.from_json(sent)


def tool_call(name: str, arguments: JsonObject) -> JsonObject:
    return {"type": "tool.call", "toolName": name, "arguments": arguments}
