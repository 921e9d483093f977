"""The API's resources. The clients give these classes back, and OpenAPI's schemas come from them.

In `Annotated`, a string describes the field, and a `Wire` says more of its JSON.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, Self, TypeAlias, TypedDict

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted


class Wire:
    """A field's type in JSON, where that differs, and further keywords of JSON Schema."""

    def __init__(self, sent_as: object = None, **keywords: Json) -> None:
        self.sent_as, self.keywords = sent_as, keywords


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


Status: TypeAlias = Literal["queued", "running", "completed", "failed", "cancelled"]
"""A `RunStatus` as the plain string that a client's user passes and gets."""
Priority: TypeAlias = Literal["high", "normal", "low"]
Kind: TypeAlias = Literal["script", "model", "workflow"]
WaitType: TypeAlias = Literal["sleep", "signal", "approval", "children", "retry", "limit", "thread"]
ApprovalStatus: TypeAlias = Literal["pending", "approved", "rejected", "expired", "cancelled"]
Count: TypeAlias = Annotated[int, Wire(minimum=0)]
Ordinal: TypeAlias = Annotated[int, Wire(minimum=1)]
StepId: TypeAlias = Annotated[str, "`<runId>:<n>`, with steps counted from 1."]
Hash: TypeAlias = Annotated[str, Wire(pattern="^[0-9a-f]{64}$"), "The SHA-256 of the bytes."]
Content: TypeAlias = Annotated[str | bytes, "Text as a string, and anything else as bytes."]
Omitted: TypeAlias = Annotated[
    Literal[True], "`content` is null, as for any streamed file over 1 MiB. Export the file."
]
AnyJson: TypeAlias = Annotated[Any, "Any JSON. Bytes within it have the shape of `Base64`."]
Metadata: TypeAlias = Annotated[JsonObject, Wire(JsonObject | None)]


def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def decoded(value: Json) -> Json:
    """`value` with bytes in place of tagged base64, at any depth."""
    if not isinstance(value, dict):
        return [decoded(item) for item in value] if isinstance(value, list) else value
    if "encoding" in value and codec.is_tagged(value):
        with suppress(ValueError):  # A user's own object that only looks like a tag stays as it is.
            return codec.untag(value)
    copy = dict(value)
    for key, item in value.items():
        if isinstance(item, (dict, list)):
            copy[key] = decoded(item)
    return copy


@cache
def json_keys(kind: Any) -> dict[str, str]:
    """The key in JSON of each field of a resource."""
    return {each.name: each.metadata.get("key") or camel(each.name) for each in fields(kind)}


def by_json_key(value: Any) -> dict[str, Any]:
    """A resource's fields, as they are, under their keys in JSON."""
    return {key: getattr(value, name) for name, key in json_keys(value.__class__).items()}


class Value:
    """A dataclass whose fields are the API's, in snake_case. Unknown fields are ignored."""

    __slots__ = ()

    @classmethod
    def from_json(cls, sent: JsonObject) -> Self:
        keys = json_keys(cls)  # type: ignore[arg-type]
        return cls(**{name: _converted(name, sent.get(key)) for name, key in keys.items()})


def _converted(name: str, value: Json) -> Any:
    if name == "metadata":
        return {key: decoded(item) for key, item in (value or {}).items()}
    if name in ("deleted", "executable"):
        return bool(value)
    if name == "usage":
        return TokenUsage.from_json(value) if value else TokenUsage()
    if value is None:
        return None
    if name in ("timestamp", "at") or name.endswith("_at"):
        return datetime.fromisoformat(value)
    if name == "changes":
        return [Change.from_json(change) for change in value]
    return RunError.from_json(value) if name == "error" else decoded(value)


class Error(TypedDict):
    code: Annotated[str, "Stable, for programs. A tool may fail with a code of its own."]
    message: Annotated[str, "For people: the cause, and what to do."]


class ToolCall(TypedDict):
    id: str
    toolName: str
    arguments: Annotated[
        Any, Wire(type=["object", "string", "null"]), "No object if the model's were unusable."
    ]


class WaitingFor(TypedDict):
    """Why a run holds no worker. Of several waits, it names the one that most needs a person."""

    type: WaitType
    until: NotRequired[Annotated[str, Wire(datetime), "When the wait ends by itself."]]
    name: NotRequired[Annotated[str, "The signal's."]]
    approvalId: NotRequired[str]
    runId: NotRequired[Annotated[str, "The run of its thread that is in its way."]]


class Attachment(TypedDict):
    """A file as it was when its message's run started. One that was missing has only a path."""

    path: str
    version: NotRequired[Ordinal]
    mimeType: NotRequired[str]
    sizeBytes: NotRequired[Count]
    contentHash: NotRequired[Hash]


@dataclass(frozen=True)
class TokenUsage(Value):
    """Tokens, as the providers reported them."""

    input_tokens: Annotated[Count, "Those read from or written to a cache are among them."] = 0
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0


@dataclass(frozen=True)
class ModelUsage(Value):
    """What one tenant has used of one model."""

    tenant: str | None
    model: Annotated[str, "The provider's name for it."]
    requests: Count
    input_tokens: Annotated[Count, "Those read from or written to a cache are among them."]
    output_tokens: Count
    cache_read_tokens: Count
    cache_write_tokens: Count


@dataclass(frozen=True)
class RunError(Value):
    code: str
    message: str
    step_id: Annotated[str | None, Wire(StepId)]


@dataclass(frozen=True)
class Run(Value):
    """A run as it was when this was fetched."""

    id: str = field(metadata={"key": "runId"})
    thread_id: str | None
    status: Status
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    output: Annotated[
        Any, "The last step's result, the model's answer or what a workflow returned."
    ]
    error: RunError | None
    priority: Priority
    metadata: Metadata
    kind: Kind = "script"
    name: Annotated[str | None, "The workflow's."] = None
    parent_id: Annotated[str | None, "The workflow's run that started this one."] = None
    waiting_for: WaitingFor | None = None
    usage: Annotated[TokenUsage, "Its descendants' is included."] = TokenUsage()
    tenant: str | None = None
    schedule_id: Annotated[str | None, "The schedule that submitted it."] = None

    @property
    def has_ended(self) -> bool:
        return self.ended_at is not None

    def result(self) -> Any:
        """The output of a completed run. Otherwise this raises, with a failed run's own error."""
        if self.error:
            raise StepwellError(self.error.code, self.error.message)
        if self.status == "cancelled":
            raise StepwellError(Code.RUN_CANCELLED, f"The run {self.id} was cancelled.")
        if not self.has_ended:
            message = f"The run {self.id} was {self.status}. Use the Run that runs.wait() gives."
            raise StepwellError(Code.RUN_UNFINISHED, message)
        return self.output


@dataclass(frozen=True)
class Thread(Value):
    id: str
    created_at: datetime
    metadata: Metadata
    tenant: str | None = None


@dataclass(frozen=True)
class Event(Value):
    """`payload` keeps the API's camelCase keys, since they differ from type to type."""

    id: str
    type: str
    run_id: str | None
    thread_id: str | None
    workspace_id: str
    sequence: Annotated[Ordinal, "Counts the run's events."] | None
    position: Annotated[Ordinal, "Rises across the whole store, and may skip numbers."]
    timestamp: datetime
    payload: JsonObject
    schema_version: Annotated[int, Wire(Literal[1])]
    tenant: Annotated[str | None, Wire(str), "Left out if there is none."] = None


@dataclass(frozen=True, slots=True)
class FileInfo(Value):
    """One version of a file, without its content."""

    path: str
    version: Ordinal
    mime_type: str
    size_bytes: Count
    content_hash: Hash
    executable: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Deletion(Value):
    """The version at which a file was deleted."""

    path: str
    version: int
    deleted: bool = True


@dataclass(frozen=True, slots=True)
class File(FileInfo):
    """One version of a file. `content` is `str` for text and `bytes` for anything else."""

    content: Content = field(repr=False)

    @property
    def data(self) -> bytes:
        return self.content.encode() if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        if isinstance(self.content, bytes):
            raise StepwellError(
                Code.ARTIFACT_NOT_TEXT,
                f"{quoted(self.path)} is binary ({self.mime_type}), not UTF-8 text. "
                "Read it as bytes, or replace it whole.",
            )
        return self.content


@dataclass(frozen=True)
class FileEntry(Value):
    """A file in a listing."""

    path: str
    version: Ordinal
    mime_type: str
    size_bytes: Count
    executable: bool = False


@dataclass(frozen=True)
class Version(Value):
    """One write or deletion in a workspace's history. A deletion has no type, size or hash."""

    path: str
    version: Ordinal
    mime_type: str | None
    size_bytes: Count | None
    content_hash: Hash | None
    run_id: str
    step_id: StepId
    created_at: datetime
    deleted: Annotated[bool, Wire(Literal[True])] = False
    executable: bool = False


@dataclass(frozen=True)
class Upload(Value):
    """Bytes that the store keeps for a day. An entry of `files` names them as `uploadId`."""

    upload_id: str
    size_bytes: Count
    content_hash: Hash


@dataclass(frozen=True)
class Change(Value):
    """How one file differs. `from_version` is 0 for an added file."""

    path: str
    status: Literal["added", "modified", "deleted"]
    from_version: Count
    to_version: Ordinal


@dataclass(frozen=True)
class Approval(Value):
    """A decision that a run has asked a person for."""

    id: str
    run_id: str
    thread_id: Annotated[str | None, "That of the run, or of the workflow at the top of it."]
    step_id: StepId
    status: ApprovalStatus
    message: Annotated[str, "What the person is asked."]
    tool_name: Annotated[str | None, "Null for a workflow's own question."]
    arguments: Annotated[Any, "The call's, as the run made it."]
    changes: Annotated[list[Change] | None, "Null unless the tool has executed."]
    created_at: datetime
    expires_at: datetime | None
    decided_at: datetime | None
    decided_by: str | None
    decision_message: str | None
    approved_arguments: Annotated[Any, "Null unless the person changed them."]
    tenant: str | None = None


@dataclass(frozen=True)
class Tenant(Value):
    """Any name is a tenant's, whether or not anything has it."""

    name: str
    deleting: Annotated[bool, "True from the answer to a `DELETE` until all is erased."]


@dataclass(frozen=True)
class Match(Value):
    """A line that a search found. Lines count from 1, and a long one is clipped."""

    path: str
    line: Ordinal
    text: str


@dataclass(frozen=True)
class Pruned(Value):
    """The IDs of what was deleted, or with `dry_run` would be."""

    dry_run: bool
    threads: list[str]
    runs: list[str]


@dataclass(frozen=True)
class Access(Value):
    """What a token allows."""

    may_write: Annotated[bool, "Whether requests other than `GET` and `HEAD` are allowed."]
    thread_id: Annotated[str | None, "The only thread that may be read. Null for all."]
    expires_at: Annotated[datetime | None, "Null for a token that does not expire."]


@dataclass(frozen=True)
class Edit(Value):
    path: str
    version: Ordinal
    replacement_count: int


@dataclass(frozen=True)
class Message(Value):
    """One message of a thread's conversation. What does not apply to its role is None."""

    role: str
    content: str | None
    tool_calls: list[JsonObject] | None
    tool_call_id: str | None
    tool_name: str | None
    result: Any
    error: RunError | None
    run_id: str
    step_id: str | None
    created_at: datetime
    approved_arguments: Annotated[Any, "If a person changed those of the call."] = None
    attachments: list[Attachment] | None = None
