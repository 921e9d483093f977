"""`client.runs`."""

import builtins
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from stepwell.client import exchanges, submissions, targets
from stepwell.client.drivers import Driver, RequestGroup, call, iterate
from stepwell.client.messages import Attachments, OutputSchema
from stepwell.client.operations import Emit, Items, Operation
from stepwell.client.server import route
from stepwell.client.targets import Target
from stepwell.client.workspaces import Workspace
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.logs import AttemptLog
from stepwell_store.protocol.resources import Event, Kind, Priority, Run, Status, Upload, WaitType


class Runs(RequestGroup[Driver]):
    @call
    def create(
        self,
        script: Sequence[Mapping[str, Any]] | None = None,
        *,
        message: str | None = None,
        thread_id: str | None = None,
        instructions: str | None = None,
        tools: Sequence[Target] | None = None,
        metadata: Mapping[str, Any] | None = None,
        priority: Priority | None = None,
        idempotency_key: str | None = None,
        workflow: Target | None = None,
        arguments: Mapping[str, Any] | None = None,
        model: str | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        output_schema: OutputSchema | None = None,
        attachments: Attachments | None = None,
        tenant: str | None = None,
        timeout_seconds: float | timedelta | None = None,
    ) -> Operation[Run]:
        """Submit a script, a message for the model or a workflow. It is on disk on return.

        `output_schema` is a JSON Schema or a type. A Run's output is JSON with either, and
        `client.ask` gives it as the type. `attachments` are paths in the thread's workspace.
        `timeout_seconds` after its start, a run that has not ended fails with `run.timed_out`.
        """
        work: dict[str, Any] = {"script": script, "workflow": workflow, "arguments": arguments}
        work |= {"message": message, "instructions": instructions, "tools": tools, "model": model}
        work |= {"max_turns": max_turns, "max_tokens": max_tokens}
        work |= {"output_schema": output_schema, "attachments": attachments}
        place: dict[str, Any] = {"thread_id": thread_id, "metadata": metadata, "priority": priority}
        place |= {"tenant": tenant, "timeout_seconds": timeout_seconds}
        return submissions.submit(self._server, work | place | {"idempotency_key": idempotency_key})

    @call
    def create_batch(self, runs: Iterable[Mapping[str, Any]]) -> Operation[builtins.list[Run]]:
        """Submit up to 1,000 runs, all or none. Each is a dict of `create`'s arguments."""
        body = {"runs": [submissions.run_body(run) for run in runs]}
        path, headers = "/v1/runs/batch", submissions.trace_headers()
        sent = yield from exchanges.mutate(self._server, "POST", path, body, headers=headers)
        return [Run.from_json(run) for run in sent["runs"]]

    @call
    def get(self, run_id: str) -> Operation[Run]:
        """The run as it is now."""
        return Run.from_json((yield from exchanges.get(self._server, route("run", run_id))))

    @call
    def wait(self, run_id: str, timeout: float | timedelta | None = None) -> Operation[Run]:
        """The run once it has ended, however it ended. Past `timeout`, raises `client.timeout`."""
        return submissions.wait(self._server, run_id, exchanges.seconds(timeout))

    @iterate
    def list(
        self,
        *,
        status: Status | None = None,
        thread_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        created_after: datetime | None = None,
        kind: Kind | None = None,
        parent_id: str | None = None,
        waiting_for: WaitType | None = None,
        tenant: str | None = None,
        schedule_id: str | None = None,
    ) -> Items[Run]:
        """The runs that match every filter, newest first. A naive time is local time.

        A `parent_id` of "none" leaves out children.
        """
        query = exchanges.metadata_filter(metadata) | {"status": status, "threadId": thread_id}
        query |= {"kind": kind, "parentId": parent_id, "waitingFor": waiting_for}
        query |= {"tenant": tenant, "scheduleId": schedule_id}
        query["createdAfter"] = exchanges.instant(created_after)
        return exchanges.pages(self._server, "/v1/runs", query, "runs", Run.from_json)

    @call
    def cancel(self, run_id: str) -> Operation[Run]:
        """Stop a run. Its committed steps stay, and a run that has ended is left as it is."""
        path = f"{route('run', run_id)}/cancel"
        return Run.from_json((yield from exchanges.mutate(self._server, "POST", path)))

    @call
    def resume(self, run_id: str) -> Operation[Run]:
        """Queue a failed run again, at its failed step."""
        server, path = self._server, route("run", run_id)

        def resumed(refusal: StepwellError) -> Operation[Json]:
            run = yield from exchanges.get(server, path)
            if run["status"] in ("failed", "cancelled"):
                raise refusal
            return run

        repeat = Code.RUN_NOT_RESUMABLE, resumed
        sent = yield from exchanges.mutate(server, "POST", f"{path}/resume", None, repeat)
        return Run.from_json(sent)

    @call
    def signal(
        self,
        run_id: str,
        name: str,
        payload: Any = None,
        *,
        files: Mapping[str, str | bytes | Upload] | Sequence[Mapping[str, Any]] | None = None,
        idempotency_key: str | None = None,
    ) -> Operation[None]:
        """Send a workflow a signal. It is on disk on return, and kept until it is received.

        `files` maps paths to content or to an `Upload`, or lists entries as `artifact.write` does.
        They commit with the step that receives the signal.
        """
        if isinstance(files, Mapping):
            files = [_entry(path, content) for path, content in files.items()]
        body = {"name": name, "payload": targets.plain(payload, "payload"), "files": files}
        body["idempotencyKey"] = idempotency_key or uuid.uuid4().hex
        yield from exchanges.mutate(self._server, "POST", f"{route('run', run_id)}/signals", body)

    @call
    def delete(self, run_id: str) -> Operation[None]:
        """Remove an ended run that has no thread, with its events and files, for good."""
        return exchanges.delete(self._server, route("run", run_id), Code.RUN_NOT_FOUND)

    @iterate
    def events(
        self,
        run_id: str,
        *,
        after: int = 0,
        content: bool = True,
        follow: bool = True,
        deltas: bool = False,
        position: int | None = None,
    ) -> Items[Event]:
        """The run's events past the sequence number `after`: live until it ends, or so far.

        With `deltas`, a model's text comes between them as it is written, in events of the type
        "delta". Those are not stored, and repeat the `sequence` of the event before them.

        `position` is that of the event `after`. With it, an event that a restore has undone raises
        `events.cursor_ahead`, even if its sequence number has been used again.
        """
        path, query = f"{route('run', run_id)}/events", {"content": content}
        if follow:
            live = query | {"deltas": deltas or None}
            return exchanges.follow(self._server, f"{path}/stream", live, after, run_id, position)
        return self._events_so_far(path, content, after, position)

    def _events_so_far(
        self, path: str, content: bool, after: int, position: int | None
    ) -> Items[Event]:
        query = {"content": content, "limit": 100, "after": after, "position": position}
        while page := (yield from exchanges.get(self._server, path, query)):
            for event in page:
                yield Emit(Event.from_json(event))
            query |= {"after": page[-1]["sequence"], "position": page[-1]["position"]}

    @call
    def logs(
        self, run_id: str, *, step_id: str | None = None
    ) -> Operation[builtins.list[AttemptLog]]:
        """The `logging` records and the traceback of each attempt that has any, oldest first."""
        path = f"{route('run', run_id)}/logs"
        sent = yield from exchanges.get(self._server, path, {"stepId": step_id})
        return [AttemptLog.from_json(each) for each in sent["logs"]]

    def workspace(self, run_id: str) -> Workspace[Driver]:
        """The files as of this run: what it found, and what it has written."""
        return Workspace(self._driver, route("run", run_id))


def _entry(path: str, content: str | bytes | Upload) -> dict[str, Any]:
    if isinstance(content, Upload):
        return {"path": path, "uploadId": content.upload_id}
    return {"path": path, "content": content}
