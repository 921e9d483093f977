"""Saying what a run waits for, and what to type, so that a wait does not look like a stall."""

import shlex
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

from stepwell.cli.output import Output, clipped
from stepwell.client.clients import Client
from stepwell.runtime.discovery import Connection
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.resources import Event, Run, WaitingFor

UNTIL_OPENED = "until `stepwell serve`, `run`, `follow`, `push` or `mcp` next opens the project"

_NEEDS_SOMEONE = ("approval", "signal")
_LONG_SLEEP = timedelta(seconds=10)
_MOST_OF_OTHERS = 10


def describe(waiting: WaitingFor) -> str:
    """In a few words, for a line or a cell."""
    subject = waiting.get("name") or waiting.get("approvalId") or waiting.get("runId")
    until = f"until {waiting['until']}" if "until" in waiting else None
    return " ".join(filter(None, (waiting["type"], subject, until)))


def _top_of(client: Client, run_id: str) -> Run:
    """The run itself, or for a child, the run at the top of its family."""
    run = client.runs.get(run_id)
    return run if run.parent_id is None else _top_of(client, run.parent_id)


def note_if_paused(connection: Connection, out: Output, run_id: str) -> None:
    """After a signal or a decision, which no worker is there to act on."""
    if connection.is_embedded and not (top := _top_of(connection.client, run_id)).has_ended:
        out.note(f"No server is running, so the run is paused {UNTIL_OPENED}.")
        out.note(f"  To go on now: stepwell follow {top.id}")


class Hints:
    """Notes on whatever holds one run up: itself, its children, or an earlier run of its thread."""

    def __init__(self, connection: Connection, out: Output, run: Run) -> None:
        self._client, self._out, self._run = connection.client, out, run
        self._is_embedded = connection.is_embedded
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self._of_others = 0
        self._is_watching = self._is_closed = self._has_met_limit = False

    def start(self, position: int) -> None:
        """`run` was read after the event at `position`."""
        if self._run.waiting_for:
            self._on_wait(self._run.waiting_for, position)

    def on_event(self, event: Event) -> None:
        if event.type == "run.waiting":
            self._on_wait(event.payload["waitingFor"], event.position)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True

    def _on_wait(self, waiting: WaitingFor, position: int) -> None:
        if waiting["type"] not in ("children", "thread"):
            self.explain(self._run.id, waiting)
        elif not self._is_watching:
            self._is_watching = True
            self.explain(self._run.id, waiting)
            threading.Thread(target=self._watch, args=(position,), daemon=True).start()

    def _watch(self, position: int) -> None:
        """What other runs wait for is in none of this run's events, so it comes from the feed."""
        # It ends when the client is closed under it. Whoever follows the run reports an outage.
        with suppress(Exception):
            for event in self._client.events.follow(after=position, types=["run.waiting"]):
                if self._of_others > _MOST_OF_OTHERS:
                    return
                waiting = event.payload["waitingFor"]
                if event.run_id and waiting["type"] in _NEEDS_SOMEONE and self._holds_up(event):
                    self.explain(event.run_id, waiting)

    def _holds_up(self, event: Event) -> bool:
        run = self._run
        if event.thread_id is not None or event.run_id in (None, run.id):
            return event.run_id != run.id and event.thread_id == run.thread_id
        with suppress(StepwellError):  # It may have been deleted since.
            above = self._client.runs.get(event.run_id or "")
            while above.id != run.id and above.parent_id:
                above = self._client.runs.get(above.parent_id)
            return above.id == run.id or bool(run.thread_id and above.thread_id == run.thread_id)
        return False

    def explain(self, run_id: str, waiting: WaitingFor) -> None:
        """What that run is waiting for now."""
        who = "The run" if run_id == self._run.id else f"The run {run_id}"
        match waiting["type"]:
            case "approval":
                for each in islice(self._client.approvals.list(run_id=run_id), _MOST_OF_OTHERS):
                    self._say(
                        run_id,
                        f"{who} waits for a person: {clipped(each.message)}",
                        f"  To look:   stepwell approvals {each.id}",
                        f"  To decide: stepwell approve {each.id}",
                        f"             stepwell reject {each.id}",
                    )
            case "signal":
                name = "-- " * waiting["name"].startswith("-") + shlex.quote(waiting["name"])
                self._say(
                    run_id,
                    f"{who} waits for a signal, which may have a --payload JSON.",
                    f"  To send it: stepwell signal {run_id} {name}",
                )
            case "sleep":
                until = datetime.fromisoformat(waiting["until"])
                if until - datetime.now(UTC) > _LONG_SLEEP:
                    self._say(run_id, f"{who} sleeps until {waiting['until']}.")
            case "limit" if not self._has_met_limit:
                self._has_met_limit = True
                cause = "a rate or concurrency limit"
                self._out.note(f"{who} waits for {cause}, and goes on by itself.")
            case "thread":
                earlier = self._client.runs.get(waiting["runId"])
                self._out.note(f"{who} waits for an earlier run of its thread, {earlier.id}.")
                if earlier.waiting_for and earlier.waiting_for["type"] != "thread":
                    self.explain(earlier.id, earlier.waiting_for)
            case "children":
                for kind in "approval", "signal", "children":
                    found = self._client.runs.list(parent_id=run_id, waiting_for=kind)
                    for child in islice(found, _MOST_OF_OTHERS + 1):
                        if child.waiting_for and self._of_others <= _MOST_OF_OTHERS:
                            self.explain(child.id, child.waiting_for)

    def _say(self, run_id: str, *lines: str) -> None:
        key = "\n".join(lines)
        with self._lock:
            if self._is_closed or key in self._said:
                return
            if run_id != self._run.id:
                self._of_others += 1
                if self._of_others > _MOST_OF_OTHERS + 1:
                    return
                if self._of_others > _MOST_OF_OTHERS:
                    lines = ("More are waiting: stepwell approvals, or runs --waiting-for signal",)
            if not self._said:
                lines += (self._meanwhile(),)
            self._said.add(key)
            for line in lines:
                self._out.note(line)

    def _meanwhile(self) -> str:
        if self._is_embedded:
            return (
                "No server is running, so this command stays to go on with the run. Use another "
                "terminal meanwhile, or press Ctrl-C: the wait is stored."
            )
        return "Use another terminal meanwhile, or press Ctrl-C: the run goes on, on the server."
