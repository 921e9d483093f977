"""Showing events as they happen."""

import json
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

import typer

from stepwell.cli.hints import UNTIL_OPENED, Hints, describe
from stepwell.cli.live_text import LiveText
from stepwell.cli.output import Output, as_json, clipped
from stepwell.client.exchanges import DELTA
from stepwell.runtime.discovery import Connection
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.resources import Event, Run, by_json_key

_COLOURS = {"tool": "cyan", "model": "magenta", "artifact": "green", "step": "yellow"}
_COLOURS |= {"approval": "yellow", "signal": "blue", "child": "blue", "conversation": "magenta"}
_CACHED = {"cacheReadTokens": "read from the cache", "cacheWriteTokens": "written to the cache"}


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
    after, position = (last.sequence or 0, last.position) if last else (0, None)
    rows = _Rows(out)
    try:
        with out.on_interrupt(fate), closing(Hints(connection, out, run)) as hints, closing(rows):
            if last:
                hints.start(last.position)
            for event in runs.events(
                run.id, after=after, position=position, content=False, deltas=not out.is_json
            ):
                if not out.is_json:
                    rows.show(event)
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
    if not out.is_json and (used := _tokens(by_json_key(run.usage))):
        out.note(f"The run used {used}.")
    if run.error:
        _point_to_logs(connection, out, run.id, run.error.step_id)
    run.result()


def _point_to_logs(connection: Connection, out: Output, run_id: str, step_id: str | None) -> None:
    with suppress(StepwellError):  # The run's own error matters more.
        if logs := connection.client.runs.logs(run_id, step_id=step_id):
            what = "traceback" if logs[-1].traceback else "logs"
            out.note(f"To see the {what}: stepwell logs {run_id}")


class _Rows:
    """A run's events, with its model's text between them.

    On a terminal that text stands in for the rows' own. Into a pipe the rows go whole, and the
    text goes to stderr.
    """

    def __init__(self, out: Output) -> None:
        self._out = out
        write = out.write if out.is_terminal else partial(typer.echo, nl=False, err=True)
        self._text = LiveText(write, shows_all=out.is_terminal)

    def show(self, event: Event) -> None:
        payload, detail = event.payload, None
        if event.type == DELTA:
            self._text.on_delta(payload)
            return
        if event.type == "model.response":
            self._text.on_response(payload["stepId"], payload.get("content") or "")
            detail = _tokens(payload["usage"])
        elif event.type == "run.completed" and self._text.has_shown(payload["output"]):
            detail = ""
        self._text.end_line()
        print_event(self._out, event, detail=detail if self._out.is_terminal else None)

    def close(self) -> None:
        self._text.end_line()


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


def print_event(
    out: Output, event: Event, with_run: bool = False, detail: str | None = None
) -> None:
    colour = "red" if event.payload.get("error") else _COLOURS.get(event.type.partition(".")[0])
    number = event.position if with_run else event.sequence
    place = [out.styled(event.run_id or event.thread_id or "-")] if with_run else []
    detail = out.styled(_detail(event) if detail is None else detail)
    if out.is_terminal:
        kind = out.styled(f"{event.type:22}", colour)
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
        case "conversation.compacted":
            return (
                f"about {payload['tokensBefore']:,} tokens to {payload['tokensAfter']:,}, "
                f"results cut: {payload['cutResults']:,}, "
                f"messages summarised: {payload['summarisedMessages']:,}"
            )
    return clipped(_compact(payload)) if payload else ""


def _tokens(usage: Mapping[str, Any]) -> str:
    if not any(usage.values()):
        return ""
    cached = ", ".join(f"{usage[key]:,} {how}" for key, how in _CACHED.items() if usage.get(key))
    among = f" ({cached})" if cached else ""
    return f"{usage['inputTokens']:,} tokens in{among}, {usage['outputTokens']:,} out"


def _compact(value: object) -> str:
    return json.dumps(value, default=as_json, ensure_ascii=False)
