"""The types of event, and their payloads. The envelope around each is `resources.Event`."""

from enum import StrEnum
from typing import Annotated, NotRequired, Self, TypeAlias, TypedDict

from stepwell_store.protocol import resources
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.resources import AnyJson, Content, Count, Ordinal, StepId, Wire

_Error: TypeAlias = Annotated[JsonObject, Wire(resources.Error)]


class RunCompleted(TypedDict):
    output: AnyJson


class RunFailed(TypedDict):
    error: Annotated[JsonObject, Wire(resources.RunError)]


class OfStep(TypedDict):
    stepId: StepId


class ToolCalled(OfStep):
    toolName: str
    arguments: AnyJson


class ToolResult(OfStep):
    toolName: str
    result: NotRequired[AnyJson]
    error: NotRequired[_Error]


class StepRetried(OfStep):
    attempt: Ordinal
    error: _Error


class Usage(TypedDict):
    inputTokens: Count
    outputTokens: Count
    cacheReadTokens: Count
    cacheWriteTokens: Count


class ModelResponse(OfStep):
    content: str
    toolCalls: list[resources.ToolCall]
    usage: Usage
    finishReason: str | None
    model: NotRequired[Annotated[str, "The provider's name for it."]]


class Compacted(OfStep):
    model: str
    cutResults: Annotated[Count, "How many results the model now sees only the start of."]
    summarisedMessages: Annotated[Count, "How many messages a summary has replaced."]
    tokensBefore: Annotated[Count, "An estimate, like `tokensAfter`."]
    tokensAfter: Count
    usage: Annotated[Usage, "What the summary cost."]


class FileWritten(OfStep):
    content: NotRequired[Content | None]
    contentOmitted: NotRequired[resources.Omitted]


class FileDeleted(OfStep):
    path: str
    version: Ordinal


class Forked(TypedDict):
    forkFrom: str


class RunWaiting(TypedDict):
    waitingFor: resources.WaitingFor


class SignalReceived(OfStep):
    name: str
    payload: AnyJson
    error: NotRequired[Annotated[_Error, "Why its files could not be written."]]


class ChildStarted(OfStep):
    childId: str


class ChildMerged(ChildStarted):
    fileCount: Annotated[Count, "The files that it changed. Their events follow."]


class ApprovalRequested(OfStep):
    approvalId: str
    message: str
    toolName: str | None


class ApprovalDecided(OfStep):
    approvalId: str
    status: resources.ApprovalStatus
    message: str | None
    by: str | None
    arguments: Annotated[AnyJson, "Null unless the person changed them."]


class EventType(StrEnum):
    """Each has a name, a meaning, and the shapes whose fields make up its payload."""

    meaning: str
    shapes: tuple[type, ...]

    def __new__(cls, name: str, meaning: str, *shapes: type) -> Self:
        member = str.__new__(cls, name)
        member._value_, member.meaning, member.shapes = name, meaning, shapes
        return member

    RUN_QUEUED = "run.queued", "The run is on disk."
    RUN_STARTED = "run.started", "A worker has taken the run for the first time."
    RUN_RESUMED = "run.resumed", "The failed run is queued again."
    RUN_CANCELLED = "run.cancelled", "The run was cancelled."
    RUN_COMPLETED = "run.completed", "The run has ended well.", RunCompleted
    RUN_FAILED = "run.failed", "A step has failed the run.", RunFailed
    RUN_WAITING = "run.waiting", "The run has given up its worker, to wait.", RunWaiting
    SIGNAL_RECEIVED = "signal.received", "The workflow has taken a signal.", SignalReceived
    CHILD_STARTED = "child.started", "The workflow has made a child run.", ChildStarted
    CHILD_MERGED = "child.merged", "The workflow has taken a child's result and files.", ChildMerged
    APPROVAL_REQUESTED = "approval.requested", "A person is asked to decide.", ApprovalRequested
    APPROVAL_DECIDED = "approval.decided", "An approval is no longer pending.", ApprovalDecided
    TOOL_CALL = "tool.call", "A tool's step begins.", ToolCalled
    TOOL_RESULT = "tool.result", "A step has ended, with either `result` or `error`.", ToolResult
    STEP_RETRIED = "step.retried", "That attempt has ended, and another will follow.", StepRetried
    MODEL_RESPONSE = "model.response", "A model's turn is recorded.", ModelResponse
    COMPACTED = "conversation.compacted", "What the model sees has been shortened.", Compacted
    FILE_WRITTEN = (
        "artifact.file.written",
        "A file has a new version. `content=false` leaves its content out.",
        FileWritten,
        resources.FileInfo,
    )
    FILE_DELETED = (
        "artifact.file.deleted",
        "A file was deleted, which is a version too.",
        FileDeleted,
    )
    WORKSPACE_FORKED = "workspace.forked", "This thread was forked from that run.", Forked
    WORKSPACE_DELETED = "workspace.deleted", "A thread, or a run without one, was deleted."
