"""Showing events as they happen."""

import json
from collections import deque
from contextlib import closing

from stepwell.cli.hints import UNTIL_OPENED, Hints, describe
from stepwell.cli.output import Output, as_json, clipped
from stepwell.runtime.discovery import Connection
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.resources import Event, Run

_COLOURS = {"tool": "cyan", "model": "magenta", "artifact": "green", "step": "yellow"}
_COLOURS |= {"approval": "yellow", "signal": "blue", "child": "blue"}


def last_event(connection: Connection, run_id: str) -> Event:
    (last,) = deque(connection.client.runs.events(run_id, content=False, follow=False), 1)
    return last


def follow(connection: Connection, out: Output, run: Run, last: Event | None = None) -> None:
    """Shows the events after `last`, which was read before `run`. Exits 1 unless it completes."""
    runs = connection.client.runs
    fate = "The run goes on, on the server."
    if connection.is_embedded:
        fate = f"No server is running, so the run is paused {UNTIL_OPENED}."
    fate += f" To follow it again: stepwell follow {run.id}  To end it: stepwell cancel {run.id}"
    try:
        with out.on_interrupt(fate), closing(Hints(connection, out, run)) as hints:
            if last:
                hints.start(last.position)
            for event in runs.events(run.id, after=(last and last.sequence) or 0, content=False):
                if not out.is_json:
                    print_event(out, event)
                if event.type == "run.queued":
                    hints.start(event.position)
                hints.on_event(event)
            run = runs.wait(run.id)
    except StepwellError:
        out.note(f"Lost sight of the run {run.id}. It is stored, and has not been cancelled.")
        raise
    if out.is_json:
        out.json(run)
    elif last and last.type == "run.completed":
        print_event(out, last)
    run.result()


def wait(connection: Connection, out: Output, run: Run) -> Run:
    """For a new run whose events are of no interest. It says only what is in its way."""
    with closing(Hints(connection, out, run)) as hints:
        if run.waiting_for:
            hints.start(last_event(connection, run.id).position)
        return connection.client.runs.wait(run.id)


def detach(connection: Connection, out: Output, run: Run) -> None:
    if out.is_json:
        out.json(run)
    else:
        out.line(out.styled(run.id))
    if connection.is_embedded:
        out.note(f"No server is running, so the run waits {UNTIL_OPENED}.")


def print_event(out: Output, event: Event, with_run: bool = False) -> None:
    colour = "red" if event.payload.get("error") else _COLOURS.get(event.type.partition(".")[0])
    number = event.position if with_run else event.sequence
    place = [out.styled(event.run_id or event.thread_id or "-")] if with_run else []
    detail = out.styled(_detail(event))
    if out.is_terminal:
        kind = out.styled(f"{event.type:21}", colour)
        time = f"{event.timestamp.astimezone():%H:%M:%S}"
        out.line("  ".join([f"{number:>4}", time, *place, kind, detail]).rstrip())
    else:
        out.line("\t".join([str(number), *place, out.styled(event.type), detail]))


def _detail(event: Event) -> str:
    payload = event.payload
    if error := payload.get("error"):
        return f"{error['code']}: {error['message']}"
    match event.type:
        case "run.queued" | "run.resumed":
            return event.run_id or ""
        case "run.completed":
            return _compact(payload["output"])
        case "run.waiting":
            return describe(payload["waitingFor"])
        case "signal.received":
            return clipped(f"{payload['name']} {_compact(payload['payload'])}")
        case "child.started":
            return str(payload["childId"])
        case "child.merged":
            return f"{payload['childId']}, changed files: {payload['fileCount']:,}"
        case "approval.requested":
            return clipped(f"{payload['approvalId']} {payload['message']}")
        case "approval.decided":
            by = f" by {payload['by']}" if payload["by"] else ""
            changed = (
                "" if payload["arguments"] is None else f" as {_compact(payload['arguments'])}"
            )
            why = f": {payload['message']}" if payload["message"] else ""
            return clipped(f"{payload['approvalId']} {payload['status']}{by}{changed}{why}")
        case "tool.call":
            return clipped(f"{payload['toolName']} {_compact(payload['arguments'])}")
        case "tool.result":
            return clipped(_compact(payload.get("result")))
        case "artifact.file.written":
            return f"{payload['path']} v{payload['version']}, {payload['sizeBytes']:,} bytes"
        case "artifact.file.deleted":
            return f"{payload['path']} v{payload['version']}"
        case "model.response":
            return clipped(payload.get("content") or "")
    return clipped(_compact(payload)) if payload else ""


def _compact(value: object) -> str:
    return json.dumps(value, default=as_json, ensure_ascii=False)
