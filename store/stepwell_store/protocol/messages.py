"""What travels on the bus: requests to the writer, and its answers."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, Self, TypeAlias, dataclass_transform

from pydantic import Field, PlainValidator
from pydantic.alias_generators import to_snake

from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.rates import parse_rate
from stepwell_store.protocol.resources import ApprovalStatus, Kind, Priority

DEFAULT_QUEUE = "default"
PRIORITIES = ("high", "normal", "low")

Content: TypeAlias = Annotated[str | bytes, PlainValidator(codec.decode_content)]
Number: TypeAlias = Annotated[int, Field(ge=0, lt=2**62)]
Hash: TypeAlias = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Seconds: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Message:
    """A subclass is a frozen dataclass with a last field, `kind`: its name in snake case."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.kind = to_snake(cls.__name__)
        cls.__annotations__["kind"] = Literal[cls.kind]
        dataclass(frozen=True)(cls)


def step_id(run_id: str, number: int) -> str:
    return f"{run_id}:{number}"


class Failure(Message):
    """An error as a value. As an answer, it says that the request changed nothing."""

    code: str
    message: str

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
    schedule_id: str | None = None
    traceparent: str | None = None

    @property
    def tenant(self) -> str | None:
        return self.request.get("tenant")

    @property
    def timeout_seconds(self) -> float | None:
        return self.request.get("timeoutSeconds")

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

    @property
    def workflow(self) -> str | None:
        return self.request.get("workflow") or self.request.get("target")

    @property
    def run_kind(self) -> Kind:
        return "workflow" if self.workflow else "model" if self.script is None else "script"


class Submit(Message):
    runs: list[Submission]


class CreateThread(Message):
    thread_id: str
    metadata: JsonObject | None = None
    fork_from: str | None = None
    tenant: str | None = None


class Cancel(Message):
    run_id: str


class Resume(Message):
    run_id: str


class DeleteThread(Message):
    thread_id: str


class DeleteRun(Message):
    run_id: str


class DeleteTenant(Message):
    tenant: str


class PutSchedule(Message):
    schedule_id: str
    definition: JsonObject
    """Checked by the API."""


class DeleteSchedule(Message):
    schedule_id: str


class Prune(Message):
    workspaces: list[Number]
    idle_since: Number


class Signal(Message):
    run_id: str
    name: str
    payload: Json = None
    files: list[JsonObject] = field(default_factory=list)
    """As in an `artifact.write` step."""
    idempotency_key: str | None = None
    fingerprint: str | None = None


class Decide(Message):
    approval_id: str
    is_approved: bool
    message: str | None = None
    by: str | None = None
    arguments: JsonObject | None = None


class ReleaseUpload(Message):
    """It goes now, and not in a day, unless a run has named it."""

    upload_id: str


Command: TypeAlias = (
    Submit
    | CreateThread
    | Cancel
    | Resume
    | DeleteThread
    | DeleteRun
    | DeleteTenant
    | PutSchedule
    | DeleteSchedule
    | Prune
    | Signal
    | Decide
    | ReleaseUpload
)


# Streamed files, from the API and from workers. They go ahead of whatever names them.


@dataclass(frozen=True)
class Whole:
    content_hash: Hash
    is_utf8: bool
    is_kept: bool = False
    """For a day. Any other has only minutes in which to be named by a run."""


@dataclass(frozen=True)
class Remote:
    """Stands for a piece's bytes, which go to the object store at `url`."""

    url: str
    hashes: list[Hash]
    names: list[str] | None = None
    """The objects that the sender has made sure of. Without them, it asks where the chunks go."""


class Piece(Message):
    """Some chunks of an upload."""

    upload_id: str
    claim: str | None
    """A step's upload lasts as long as its claim."""
    start: Number
    received: Number
    """How many bytes the writer has answered for. With fewer, it has given the upload up."""
    sizes: list[Number]
    whole: Whole | None
    """Comes with the last piece."""
    data: Annotated[bytes | memoryview, PlainValidator(codec.decode_content)] = field(
        default=b"", repr=False
    )
    remote: Remote | None = None

    @property
    def size(self) -> int:
        return sum(self.sizes)


# A step's changes to its files.


class Write(Message):
    path: str
    content: Content
    mime_type: str
    executable: bool = False


class Attach(Message):
    """A write whose content is an upload: the claim's own, or one that the run was given."""

    path: str
    upload_id: str
    mime_type: str
    is_text: bool
    """Whether it is text, if it is UTF-8."""
    executable: bool = False


class Copy(Message):
    """A write whose content is that of a version in the workspace's history."""

    path: str
    source: str
    version: Number
    executable: bool | None = None
    """None for that version's own."""


class Delete(Message):
    path: str


FileChange: TypeAlias = Annotated[Write | Attach | Copy | Delete, Field(discriminator="kind")]


# What a run does after a write event. All but `Begin` end the claim.


@dataclass(frozen=True)
class Limit:
    """What a tool's or a model's steps must keep to, on all workers together."""

    name: Annotated[str, Field(min_length=1)]
    starts: Annotated[int, Field(ge=1, lt=2**30)] | None = None
    seconds: Seconds = 0
    concurrency: Annotated[int, Field(ge=1, lt=2**30)] | None = None

    @classmethod
    def of(cls, name: str, rate: str | None, concurrency: int | None) -> Self:
        starts, seconds = parse_rate(rate) if rate else (None, 0)
        return cls(name, starts, seconds, concurrency)


class Begin(Message):
    """The worker executes the run's current step. A tool's name makes a `tool.call` event."""

    tool_name: str | None = None
    arguments: Json = None
    limit: Limit | None = None
    """If it has no room, the run is handed back to wait for some."""


class HandBack(Message):
    queue: str


class TryAgain(Message):
    error: Failure
    delay: Seconds
    uses_retry: bool
    pauses: str | None = None
    """The name of a `Limit` whose other steps wait as long."""


class Complete(Message):
    output: Json


class Fail(Message):
    error: Failure
    reopens: bool = False
    """The last step was a wait that ended in this error, and a resume should wait again."""
    traceback: str | None = None
    """Of an exception in a workflow's body."""


class Suspend(Message):
    """The workflow can only wait. It goes on in this queue."""

    queue: str


class Hold(Message):
    """The current step waits for a person. With `writes`, it has executed and gave `result`."""

    tool_name: str
    arguments: Json
    result: Json = None
    writes: list[FileChange] | None = None


NextAction: TypeAlias = Begin | HandBack | TryAgain | Complete | Fail | Suspend | Hold


# A workflow's steps and waits.


@dataclass
class Mark:
    """What a replay knows a step by, and the date that `wf.now` gives after it."""

    name: str
    arguments: str
    at: Number
    is_skipped: bool = False
    """It was in flight when the code changed, and gives up its place without a result."""


@dataclass(frozen=True)
class Children:
    """Runs to start on forks of the workspace, at most `limit` at once."""

    runs: list[Submission]
    queue: str
    limit: Number


@dataclass(frozen=True)
class Wait:
    """The first three fields tell it from a run's other waits."""

    type: Literal["sleep", "signal", "approval", "children"]
    subject: str
    """A signal's name, a summary of an approval's message, or the step that started children."""
    ordinal: Number
    """How many with that type and subject came before it."""
    order: Number
    """Its place among all that the workflow has asked for."""
    seconds: Seconds | None = None
    message: str = ""
    tolerates_errors: bool = False

    @property
    def name(self) -> str:
        return f"wf.{self.type}"


@dataclass(frozen=True)
class Waits:
    """How a workflow's waits have changed. The writer settles the first that is over, if any."""

    added: list[Wait]
    dropped: list[Wait]
    is_whole: bool
    """Whether `added` replaces all that the writer has."""
    before: Number | None
    """The order of the step that would be next. Waits asked for after it do not overtake it."""


# Requests from workers.


class Claim(Message):
    """Asks for the run at the front of a queue."""

    token: str
    queue: str
    tools: list[str] = field(default_factory=list)
    """Those that run on this queue. If a script is at a call to one, the grant begins that step."""
    is_dispatched: bool = True
    """False for a task's later claims, which use up no task on the broker."""


@dataclass
class Outcome:
    """How a step ended. A tool's name makes a `tool.result` event. Its session adds the files."""

    tool_name: str | None = None
    result: Json = None
    error: Failure | None = None
    writes: list[FileChange] = field(default_factory=list)
    response: JsonObject | None = None
    """The payload of a `model.response` event."""
    compaction: JsonObject | None = None
    """The payload of a `conversation.compacted` event. `message` is then its record."""
    message: JsonObject | None = None
    """Joins the conversation if the step settles. Its key `native` is not shown to users."""
    is_held: bool = False
    """Its files are those that a person has approved, which the writer has kept."""
    mark: Mark | None = None
    children: Children | None = None
    cancels: Number | None = None
    """The step whose children are to be cancelled."""

    def ending(self) -> JsonObject:
        """As a journal gives it back."""
        if self.mark and self.mark.is_skipped:
            return {"skipped": True}
        return {"error": self.error.to_json()} if self.error else {"result": self.result}


class WriteEvent(Message):
    """One move of a claimed run: the current step's outcome, if it has one, and what follows."""

    step_id: str
    attempt: Number
    token: str
    outcome: Outcome | None
    then: Annotated[NextAction, Field(discriminator="kind")]
    waits: Waits | None = None
    """If one of them is over, it becomes the next step and `then` does not happen."""
    log: JsonObject | None = None
    """Of the attempt that has just ended, as `logs.fitted` gives it."""


class Started(Message):
    """A step that has a rate has reached its tool, or sent its request."""

    token: str
    step: Number


class Limits(Message):
    """A worker's tools and models as it starts, so that calls that wait meet a changed limit."""

    limits: list[Limit]


class Renew(Message):
    """Answered with the tokens that are no longer live."""

    tokens: list[str]


class Vouch(Message):
    """A supervisor's word on a child that cannot speak for itself. It gets no answer."""

    holder: str
    """What the tokens of that child's claims start with."""
    is_alive: bool


class ReadScript(Message):
    run_id: str
    step: Number


class LookUp(Message):
    """Answered with `Files`: what a write to these paths, or a read of them, has to know."""

    run_id: str
    paths: list[str]
    with_content: bool = False


class ListFiles(Message):
    run_id: str
    glob: str | None
    offset: Number = 0
    limit: Number | None = None


class ReadContent(Message):
    content_hash: str
    is_text: bool


class ReadContents(Message):
    """Answered with `Files`, whose contents are all bytes."""

    content_hashes: list[str]


class ReadPart(Message):
    """Answered with `Files`: one content that starts there and may be longer, or `objects`."""

    content_hash: str
    start: Number
    size: Annotated[int, Field(ge=1, le=limits.WRITE_BYTES_CEILING)]


class FindUploads(Message):
    """Answered with an entry for each that the run was given. `is_text` says that it is UTF-8."""

    run_id: str
    upload_ids: list[str]


@dataclass(frozen=True)
class Seen:
    """The last message that a worker has: its position, or the step and claim that made it."""

    position: Number = 0
    step_id: str = ""
    token: str = ""


class ReadConversation(Message):
    run_id: str
    after: Number = 0
    seen: Seen | None = None


class ReadAnswer(Message):
    """Answered with a `Conversation` of one message: the result of that step."""

    run_id: str
    step_id: str


class ReadJournal(Message):
    run_id: str
    first: Number
    with_request: bool = False


class ReadResults(Message):
    """Answered with `Results`, of the children that a step started."""

    run_id: str
    step: Number
    after: Number = 0


class FindVersion(Message):
    run_id: str
    path: str
    version: Number


class PlanRestore(Message):
    """Answered with the entries, as of the run `target`, of the paths that differ now."""

    run_id: str
    target: str
    before: bool
    paths: list[str] | None


FileQuery: TypeAlias = (
    LookUp
    | ListFiles
    | ReadContent
    | ReadContents
    | ReadPart
    | FindUploads
    | FindVersion
    | PlanRestore
)
Query: TypeAlias = (
    FileQuery | ReadScript | ReadConversation | ReadAnswer | ReadJournal | ReadResults
)
Body: TypeAlias = Command | Piece | Claim | WriteEvent | Started | Limits | Renew | Vouch | Query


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
    executable: bool = False
    is_streamed: bool = False
    """It was uploaded and is over 1 MiB, so it is read in parts."""


@dataclass(frozen=True)
class StoredChunk:
    """Part of a file, as an object."""

    name: str
    content_hash: str
    start: int
    size: int


class Files(Message):
    entries: list[Entry]
    total: int = 0
    folders: dict[str, int] = field(default_factory=dict)
    """How many files lie under each path that is a folder; counting stops past a step's writes."""
    contents: dict[str, Content] = field(default_factory=dict)
    objects: list[StoredChunk] | None = None


class ScriptPage(Message):
    first: int
    steps: list[JsonObject]


class Conversation(Message):
    """Part of the conversation as of a run. Each message has its `runId` and `stepId`."""

    messages: list[JsonObject]
    next_after: int | None
    request: JsonObject | None
    """What was submitted for the run, with the first part."""
    through: int = 0
    """The position of the last message."""
    follows_seen: bool = False


@dataclass
class JournalEntry:
    """A workflow's settled step. One that was reopened has no name, and is never asked for."""

    number: int
    name: str | None
    arguments: str
    ordinal: int
    at: int
    ending: JsonObject
    """Has `result`, `error`, `timedOut` or `skipped`."""


class Journal(Message):
    """Some of a workflow's steps, in order."""

    entries: list[JournalEntry]
    started_at: int
    request: JsonObject | None = None
    in_flight: JsonObject | None = None
    """With the last entries: the `tool.call` of the current step, if it has ever begun."""


class Results(Message):
    endings: list[JsonObject]
    """Each has `error` or `result`."""
    next_after: int | None


@dataclass(frozen=True)
class Verdict:
    """What was decided about a run's current step."""

    status: ApprovalStatus
    tool_name: str
    arguments: Json
    """Those to execute it with, or that it was executed with."""
    has_executed: bool
    result: Json
    message: str | None
    by: str | None


class Grant(Message):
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
    workflow: str | None = None
    journal: Journal | None = None
    """For a workflow that is starting."""
    verdict: Verdict | None = None
    max_file_bytes: int = limits.FILE_BYTES
    tenant: str | None = None
    traceparent: str | None = None
    """As the run at the top of its family was submitted with."""
    root_id: str | None = None
    """That run, if it is another."""


class Receipt(Message):
    """The request is on disk, or has been served."""

    value: Json = None


class Progress(Message):
    """A receipt that says what the writer added to the write event."""

    wait: JournalEntry | None
    """The wait that it settled as the next step."""
    file_count: int | None
    """Given if files have changed that the worker does not know of."""
    is_handed_back: bool = False
    """The step has not begun, because of its limit."""


class Fenced(Message):
    """The sender holds no live claim."""


Answer: TypeAlias = (
    Receipt
    | Progress
    | Failure
    | Fenced
    | Grant
    | ScriptPage
    | Files
    | Conversation
    | Journal
    | Results
)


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
