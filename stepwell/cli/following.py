"""Showing events as they happen."""

import json

from stepwell.cli.output import Output, as_json
from stepwell.runtime.discovery import Connection
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.resources import Event, Run

_UNTIL_OPENED = "until `stepwell serve`, `run`, `push` or `mcp` next opens the project"

_LONGEST_DETAIL = 200
_COLOURS = {"tool": "cyan", "model": "magenta", "artifact": "green", "step": "yellow"}


def follow(connection: Connection, out: Output, run: Run, after: int) -> None:
    """Exits 1 unless the run completes."""
    runs = connection.client.runs
    fate = "The run goes on, on the server."
    if connection.is_embedded:
        fate = f"No server is running, so the run is paused {_UNTIL_OPENED}."
    try:
        with out.on_interrupt(f"{fate} To end it: stepwell cancel {run.id}"):
            if not out.is_json:
                for event in runs.events(run.id, after=after, content=False):
                    print_event(out, event)
            run = runs.wait(run.id)
    except StepwellError:
        out.note(f"Lost sight of the run {run.id}. It is stored, and has not been cancelled.")
        raise
    if out.is_json:
        out.json(run)
    run.result()


def detach(connection: Connection, out: Output, run: Run) -> None:
    if out.is_json:
        out.json(run)
    else:
        out.line(out.styled(run.id))
    if connection.is_embedded:
        out.note(f"No server is running, so the run waits {_UNTIL_OPENED}.")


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
        case "tool.call":
            return _clipped(f"{payload['toolName']} {_compact(payload['arguments'])}")
        case "tool.result":
            return _clipped(_compact(payload.get("result")))
        case "artifact.file.written":
            return f"{payload['path']} v{payload['version']}, {payload['sizeBytes']:,} bytes"
        case "artifact.file.deleted":
            return f"{payload['path']} v{payload['version']}"
        case "model.response":
            return _clipped(payload.get("content") or "")
    return _clipped(_compact(payload)) if payload else ""


def _compact(value: object) -> str:
    return json.dumps(value, default=as_json, ensure_ascii=False)


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}…"
