"""What travels on the bus: requests to the writer, and its answers."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, PlainValidator

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.resources import Priority

DEFAULT_QUEUE = "default"
PRIORITIES = ("high", "normal", "low")

Content: TypeAlias = Annotated[str | bytes, PlainValidator(codec.decode_content)]
Number: TypeAlias = Annotated[int, Field(ge=0, lt=2**62)]
Seconds: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def step_id(run_id: str, number: int) -> str:
    return f"{run_id}:{number}"


@dataclass(frozen=True)
class Failure:
    """An error as a value. As an answer, it says that the request changed nothing."""

    code: str
    message: str
    kind: Literal["failure"] = "failure"

    @classmethod
    def of(cls, error: StepwellError) -> Self:
        """Bounded, and with any lone surrogate spelled out, so that it can always be stored."""
        code, message = str(error.code)[:200], str(error.message)
        if len(message) > 8000:
            message = f"{message[:8000]}…"
        code, message = (t.encode(errors="backslashreplace").decode() for t in (code, message))
        return cls(code, message)

    def to_json(self) -> JsonObject:
        return {"code": self.code, "message": self.message}

    def to_error(self) -> StepwellError:
        return StepwellError(self.code, self.message)


# Commands, from the API. They have a deadline, and their outcome is kept until then.


@dataclass(frozen=True)
class Submission:
    run_id: str
    request: JsonObject
    """Checked by the API, stored as the caller sent it, and read through the properties."""
    idempotency_key: str | None = None
    fingerprint: str | None = None

    @property
    def thread_id(self) -> str | None:
        return self.request.get("threadId")

    @property
    def priority(self) -> Priority:
        return self.request.get("priority") or "normal"

    @property
    def metadata(self) -> JsonObject | None:
        return self.request.get("metadata")

    @property
    def script(self) -> list[JsonObject] | None:
        return self.request.get("script")

    @property
    def message(self) -> str | None:
        return self.request.get("message")


@dataclass(frozen=True)
class Submit:
    runs: list[Submission]
    kind: Literal["submit"] = "submit"


@dataclass(frozen=True)
class CreateThread:
    thread_id: str
    metadata: JsonObject | None = None
    fork_from: str | None = None
    kind: Literal["create_thread"] = "create_thread"


@dataclass(frozen=True)
class Cancel:
    run_id: str
    kind: Literal["cancel"] = "cancel"


@dataclass(frozen=True)
class Resume:
    run_id: str
    kind: Literal["resume"] = "resume"


@dataclass(frozen=True)
class DeleteThread:
    thread_id: str
    kind: Literal["delete_thread"] = "delete_thread"


@dataclass(frozen=True)
class DeleteRun:
    run_id: str
    kind: Literal["delete_run"] = "delete_run"


@dataclass(frozen=True)
class Prune:
    workspaces: list[Number]
    idle_since: Number
    kind: Literal["prune"] = "prune"


Command: TypeAlias = Submit | CreateThread | Cancel | Resume | DeleteThread | DeleteRun | Prune


# What a run does after a write event. All but `Begin` end the claim.


@dataclass(frozen=True)
class Begin:
    """The worker executes the run's current step. A tool's name makes a `tool.call` event."""

    tool_name: str | None = None
    arguments: Json = None
    kind: Literal["begin"] = "begin"


@dataclass(frozen=True)
class HandBack:
    queue: str
    kind: Literal["hand_back"] = "hand_back"


@dataclass(frozen=True)
class TryAgain:
    error: Failure
    delay: Seconds
    uses_retry: bool
    kind: Literal["try_again"] = "try_again"


@dataclass(frozen=True)
class Complete:
    output: Json
    kind: Literal["complete"] = "complete"


@dataclass(frozen=True)
class Fail:
    error: Failure
    kind: Literal["fail"] = "fail"


NextAction: TypeAlias = Begin | HandBack | TryAgain | Complete | Fail


# Requests from workers.


@dataclass(frozen=True)
class Claim:
    """Asks for the run at the front of a queue."""

    token: str
    queue: str
    tools: list[str] = field(default_factory=list)
    """Those that run on this queue. If a script is at a call to one, the grant begins that step."""
    is_dispatched: bool = True
    """False for a task's later claims, which use up no task on the broker."""
    kind: Literal["claim"] = "claim"


@dataclass(frozen=True)
class Write:
    path: str
    content: Content
    mime_type: str
    kind: Literal["write"] = "write"


@dataclass(frozen=True)
class Copy:
    """A write whose content is that of a version in the workspace's history."""

    path: str
    source: str
    version: Number
    kind: Literal["copy"] = "copy"


@dataclass(frozen=True)
class Delete:
    path: str
    kind: Literal["delete"] = "delete"


FileChange: TypeAlias = Annotated[Write | Copy | Delete, Field(discriminator="kind")]


@dataclass(frozen=True)
class Outcome:
    """How a step ended. A tool's name makes a `tool.result` event."""

    tool_name: str | None = None
    result: Json = None
    error: Failure | None = None
    writes: list[FileChange] = field(default_factory=list)
    response: JsonObject | None = None
    """The payload of a `model.response` event."""
    message: JsonObject | None = None
    """Joins the conversation if the step settles. Its key `native` is not shown to users."""


@dataclass(frozen=True)
class WriteEvent:
    """One move of a claimed run: the current step's outcome, if it has one, and what follows."""

    step_id: str
    attempt: Number
    token: str
    outcome: Outcome | None
    then: Annotated[NextAction, Field(discriminator="kind")]
    kind: Literal["write_event"] = "write_event"


@dataclass(frozen=True)
class Renew:
    """Answered with the tokens that are no longer live."""

    tokens: list[str]
    kind: Literal["renew"] = "renew"


@dataclass(frozen=True)
class ReadScript:
    run_id: str
    step: Number
    kind: Literal["read_script"] = "read_script"


@dataclass(frozen=True)
class LookUp:
    """Answered with `Files`: what a write to these paths, or a read of them, has to know."""

    run_id: str
    paths: list[str]
    with_content: bool = False
    kind: Literal["look_up"] = "look_up"


@dataclass(frozen=True)
class ListFiles:
    run_id: str
    glob: str | None
    offset: Number = 0
    limit: Number | None = None
    kind: Literal["list_files"] = "list_files"


@dataclass(frozen=True)
class ReadContent:
    content_hash: str
    is_text: bool
    kind: Literal["read_content"] = "read_content"


@dataclass(frozen=True)
class ReadContents:
    """Answered with `Files`, whose contents are all bytes."""

    content_hashes: list[str]
    kind: Literal["read_contents"] = "read_contents"


@dataclass(frozen=True)
class ReadConversation:
    run_id: str
    after: Number = 0
    kind: Literal["read_conversation"] = "read_conversation"


@dataclass(frozen=True)
class FindVersion:
    run_id: str
    path: str
    version: Number
    kind: Literal["find_version"] = "find_version"


@dataclass(frozen=True)
class PlanRestore:
    """Answered with the entries, as of the run `target`, of the paths that differ now."""

    run_id: str
    target: str
    before: bool
    paths: list[str] | None
    kind: Literal["plan_restore"] = "plan_restore"


FileQuery: TypeAlias = LookUp | ListFiles | ReadContent | ReadContents | FindVersion | PlanRestore
Query: TypeAlias = FileQuery | ReadScript | ReadConversation
Body: TypeAlias = Command | Claim | WriteEvent | Renew | Query


# Answers.


@dataclass(frozen=True)
class Entry:
    """The latest version of a path. A deleted file has no hash."""

    path: str
    version: int
    mime_type: str | None
    size: int | None
    content_hash: str | None
    is_text: bool


@dataclass(frozen=True)
class Files:
    entries: list[Entry]
    total: int = 0
    folders: dict[str, int] = field(default_factory=dict)
    """How many files lie under each path that is a folder; counting stops past a step's writes."""
    contents: dict[str, Content] = field(default_factory=dict)
    kind: Literal["files"] = "files"


@dataclass(frozen=True)
class ScriptPage:
    first: int
    steps: list[JsonObject]
    kind: Literal["script_page"] = "script_page"


@dataclass(frozen=True)
class Conversation:
    """Part of the conversation as of a run. Each message has its `runId` and `stepId`."""

    messages: list[JsonObject]
    next_after: int | None
    request: JsonObject | None
    """What was submitted for the run, with the first part."""
    kind: Literal["conversation"] = "conversation"


@dataclass(frozen=True)
class Grant:
    """A claimed run: its cursor, and as much of the rest as is small."""

    run_id: str
    thread_id: str | None
    metadata: JsonObject | None
    length: int | None
    step: int
    attempt: int
    failures: int
    lease_seconds: float
    max_write_bytes: int
    file_count: int
    entries: list[Entry] | None
    """Every path that the workspace has ever had, or None if there are many."""
    script: ScriptPage | None
    has_begun: bool = False
    kind: Literal["grant"] = "grant"


@dataclass(frozen=True)
class Receipt:
    """The request is on disk, or has been served."""

    value: Json = None
    kind: Literal["receipt"] = "receipt"


@dataclass(frozen=True)
class Fenced:
    """The sender holds no live claim."""

    kind: Literal["fenced"] = "fenced"


Answer: TypeAlias = Receipt | Failure | Fenced | Grant | ScriptPage | Files | Conversation


@dataclass(frozen=True)
class Request:
    id: str
    reply_to: str
    body: Annotated[Body, Field(discriminator="kind")]
    deadline: Number | None = None
    version: Literal[1] = 1


@dataclass(frozen=True)
class Reply:
    id: str
    answer: Annotated[Answer, Field(discriminator="kind")]
