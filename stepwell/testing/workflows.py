"""Running a workflow in a unit test."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Generic, TypeVar

from stepwell.client import targets
from stepwell.testing import determinism
from stepwell.testing.engine import Engine
from stepwell.testing.stand_ins import StandIns, Toolkit
from stepwell_store.db.database import Connection
from stepwell_store.files import media_types
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import clock, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import CreateThread, Decide, Signal, Submission, Submit
from stepwell_store.protocol.resources import Approval, Run
from stepwell_store.read import approvals, runs, workspaces
from stepwell_worker.plans.workflow.api import Duration, Target
from stepwell_worker.tools.declaration import is_seconds, is_tool, tool_of

T = TypeVar("T")

_RUN, _THREAD = "run_test", "thread_test"
_FILES_A_STEP = limits.STEP_BYTES // limits.WRITE_BYTES


def start(
    workflow: Callable[..., Awaitable[T]],
    arguments: Mapping[str, Any] | None = None,
    *,
    files: Mapping[str, str | bytes] | None = None,
    results: Mapping[Target, Any] | None = None,
    tools: Iterable[Callable[..., Any]] = (),
    approval_paths: Sequence[str] = (),
    metadata: Mapping[str, Any] | None = None,
    tenant: str | None = None,
    max_skips: int = 1000,
) -> "WorkflowRun[T]":
    """Run a workflow in memory, on a thread that holds `files`, until it has to wait.

    `results` stand in for tools, child workflows and "wf.agent". Each is a value to return, an
    exception to raise or a function to call. Other tools execute. `tools` adds those that are
    called by name and are not in the workflow's module.
    """
    if not (is_tool(workflow) and tool_of(workflow).is_workflow):
        message = f"start() takes a function that has @workflow above it, not {workflow!r}."
        raise StepwellError(Code.WORKFLOW_INVALID_DEFINITION, message)
    if isinstance(approval_paths, str):
        raise TypeError("approval_paths must be a list of globs")
    declared = tool_of(workflow)
    engine = Engine(Toolkit(StandIns(declared, tools, results or {}), approval_paths))
    engine.command(CreateThread(_THREAD, tenant=tenant))
    if entries := _entries(engine, files):
        _write(engine, entries)
    request = {"workflow": declared.name, "arguments": targets.plain(arguments)}
    request |= {"threadId": _THREAD, "metadata": targets.plain(metadata, "metadata")}
    engine.command(Submit([Submission(_RUN, request)]))
    return WorkflowRun(engine, workflow, max_skips)


class WorkflowRun(Generic[T]):
    """A run that `start` has begun. Each method takes it on until it has to wait again.

    `skip`, `approval` and `result` make time pass, and take none. Where the run waits for what only
    the test can supply, they raise `AssertionError`.
    """

    def __init__(self, engine: Engine, workflow: Callable[..., Any], max_skips: int) -> None:
        self._engine = engine
        self._workflow = workflow
        self._max_skips = max_skips
        self._advance()

    @property
    def run(self) -> Run:
        """As a client would get it, with its `status` and `waiting_for`."""
        return Run.from_json(self._engine.read(runs.get, _RUN))

    @property
    def files(self) -> dict[str, str | bytes]:
        """The workspace's. Held changes, and those of children that have not merged, are not."""
        return self._engine.read(_files)

    @property
    def calls(self) -> list[tuple[str, dict[str, Any]]]:
        """The name and arguments of each attempt of a tool or a stand-in, also in children."""
        return list(self._engine.toolkit.registry.calls)

    @property
    def skipped(self) -> timedelta:
        """How much time has been skipped, to the nearest second."""
        return timedelta(seconds=round(self._engine.skipped))

    def signal(
        self,
        name: str,
        payload: Any = None,
        *,
        files: Mapping[str, str | bytes] | None = None,
        to: Target | None = None,
    ) -> None:
        """Send a signal now, to the run or `to` each unfinished child that runs that workflow."""
        wanted = to and targets.name_of(to)
        children = [each.id for each in self._runs() if each.parent_id and each.name == wanted]
        if wanted and not children:
            raise AssertionError(f"No child is running the workflow {wanted!r}.")
        plain, entries = targets.plain(payload, "payload"), _entries(self._engine, files)
        for run_id in children if wanted else [_RUN]:
            self._engine.command(Signal(run_id, name, plain, entries))
        self._advance()

    def approval(self) -> Approval:
        """The oldest pending approval, of the run or a child. Skips time until there is one."""
        self._advance_until(self._pending, "asked for no approval")
        if not (pending := self._pending()):
            run = self.run
            cause = f" {run.error.code}: {run.error.message}" if run.error else ""
            raise AssertionError(f"The run has {run.status}, and asks for no approval.{cause}")
        return pending[0]

    def held_files(self) -> dict[str, str | bytes | None]:
        """The files that approving `approval()` would write. None stands for a deletion."""
        return self._engine.read(_held_files, self.approval().id)

    def approve(
        self,
        message: str | None = None,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Approve `approval()`. `arguments` replace those of a call that has not executed."""
        self._decide(Decide(self.approval().id, True, message, by, targets.plain(arguments)))

    def reject(self, message: str | None = None, *, by: str | None = None) -> None:
        """Reject `approval()`."""
        self._decide(Decide(self.approval().id, False, message, by))

    def skip(self, duration: Duration) -> None:
        """Let so much time pass. The waits that end within it end in their order."""
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        if not is_seconds(seconds):
            raise ValueError(f"A duration is a number of seconds or a timedelta, not {duration!r}")
        end = self._engine.skipped + clock.span(seconds) / clock.SECOND
        self._advance_until(lambda: self._engine.skipped >= end, "", end)

    def result(self) -> T:
        """Skip time until the run ends, and give its output or raise its error.

        It also replays the run and its children, and fails if a body does not do the same again.
        """
        self._advance_until(lambda: False, "not ended")
        engine, run = self._engine, self.run
        metadata = engine.read(runs.get, _RUN)["metadata"] or {}
        with engine.working() as executor:
            for run_id in engine.run_ids:
                determinism.check(engine, executor, run_id, metadata)
        output: T = targets.typed(self._workflow, run.result())
        return output

    def _decide(self, decision: Decide) -> None:
        self._engine.command(decision)
        self._advance()

    def _advance(self) -> None:
        self._advance_until(lambda: True, "")

    def _advance_until(
        self, is_there: Callable[[], object], lack: str, end: float | None = None
    ) -> None:
        """Or until the run ends. Time is skipped no further than `end`."""
        engine, skips = self._engine, 0
        with engine.working() as executor:
            while not self.run.has_ended:
                if engine.work(executor):
                    continue
                if is_there():
                    return
                due = engine.seconds_until_due()
                if end is not None:
                    left = max(end - engine.skipped, 1 / clock.SECOND)
                    engine.skip(left if due is None else min(left, due))
                    continue
                if due is None:
                    raise AssertionError(f"The run has {lack}. {self._waits()}")
                if (skips := skips + 1) > self._max_skips:
                    raise AssertionError(
                        f"The run has {lack} after {self._max_skips:,} waits (max_skips). "
                        f"{self._waits()}"
                    )
                engine.skip(due)

    def _pending(self) -> list[Approval]:
        found, _ = self._engine.read(approvals.page, approvals.Filter(), 2**62, 2**62)
        return [Approval.from_json(each) for each in reversed(found)]

    def _runs(self) -> list[Run]:
        """Those that have started and not ended."""
        every = (Run.from_json(self._engine.read(runs.get, each)) for each in self._engine.run_ids)
        return [run for run in every if not run.has_ended]

    def _waits(self) -> str:
        said = [
            f"It waits for a decision on {each.message!r}: call approve() or reject()."
            for each in self._pending()
        ]
        for run in self._runs():
            if not (wait := run.waiting_for) or wait["type"] in ("approval", "children"):
                continue
            if wait["type"] != "signal":
                said.append(f"It waits for a {wait['type']} to end.")
            elif run.id == _RUN:
                said.append(f"It waits for the signal {wait['name']!r}: call signal().")
            else:
                said.append(
                    f"Its child {run.name} waits for the signal {wait['name']!r}: call signal() "
                    f"with to={run.name!r}."
                )
        return " ".join(list(dict.fromkeys(said))[:5])


def _entries(engine: Engine, files: Mapping[str, str | bytes] | None) -> list[JsonObject]:
    return [{"path": path} | _content(engine, path, each) for path, each in (files or {}).items()]


def _content(engine: Engine, path: str, content: str | bytes) -> JsonObject:
    """What is too large for a write is uploaded."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if not isinstance(data, bytes) or len(data) <= limits.WRITE_BYTES:
        return {"content": targets.plain(content, "files")}
    mime_type = media_types.inferred(path, isinstance(content, str))
    return {"uploadId": engine.upload(data), "mimeType": mime_type}


def _write(engine: Engine, entries: list[JsonObject]) -> None:
    script = [
        {"type": "artifact.write", "files": entries[first : first + _FILES_A_STEP]}
        for first in range(0, len(entries), _FILES_A_STEP)
    ]
    engine.command(Submit([Submission("run_files", {"script": script, "threadId": _THREAD})]))
    with engine.working() as executor:
        engine.work(executor)
    Run.from_json(engine.read(runs.get, "run_files")).result()


def _files(db: Connection) -> dict[str, str | bytes]:
    versions = workspaces.of_thread(db, _THREAD).snapshot.files(db, compile_glob(None))
    return {each.path: workspaces.content_of(db, each) for each in versions}


def _held_files(db: Connection, approval_id: str) -> dict[str, str | bytes | None]:
    return {
        change.new.path: None if change.new.deleted else workspaces.content_of(db, change.new)
        for change in approvals.held_changes(db, approval_id)
    }
