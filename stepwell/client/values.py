"""What the clients give back. Fields that a newer server adds are ignored."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cache
from typing import Any, Literal, Self, TypeAlias

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

Status: TypeAlias = Literal["queued", "running", "completed", "failed", "cancelled"]
Priority: TypeAlias = Literal["high", "normal", "low"]


def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def decoded(value: Json) -> Json:
    """`value` with bytes in place of tagged base64, at any depth."""
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if codec.is_tagged(value):
        with suppress(ValueError):  # A user's own object that only looks like a tag stays as it is.
            return codec.untag(value)
    return {key: decoded(item) for key, item in value.items()}


@cache
def _keys(kind: Any) -> dict[str, str]:
    return {each.name: each.metadata.get("key") or camel(each.name) for each in fields(kind)}


class Value:
    """A dataclass whose fields are the API's, in snake_case."""

    @classmethod
    def from_json(cls, sent: JsonObject) -> Self:
        keys = _keys(cls)  # type: ignore[arg-type]
        return cls(**{name: _converted(name, sent.get(key)) for name, key in keys.items()})


def _converted(name: str, value: Json) -> Any:
    if name == "metadata":
        return {key: decoded(item) for key, item in (value or {}).items()}
    if name == "deleted":
        return bool(value)
    if value is None:
        return None
    if name == "timestamp" or name.endswith("_at"):
        return datetime.fromisoformat(value)
    return RunError.from_json(value) if name == "error" else decoded(value)


@dataclass(frozen=True)
class RunError(Value):
    code: str
    message: str
    step_id: str | None


@dataclass(frozen=True)
class Run(Value):
    """A run as it was when this was fetched."""

    id: str = field(metadata={"key": "runId"})
    thread_id: str | None
    status: Status
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    output: Any
    error: RunError | None
    priority: Priority
    metadata: JsonObject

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
    metadata: JsonObject


@dataclass(frozen=True)
class Event(Value):
    """`payload` keeps the API's camelCase keys, since they differ from type to type."""

    id: str
    type: str
    run_id: str | None
    thread_id: str | None
    workspace_id: str
    sequence: int | None
    position: int
    timestamp: datetime
    payload: JsonObject
    schema_version: int


@dataclass(frozen=True)
class FileEntry(Value):
    """A file in a listing."""

    path: str
    version: int
    mime_type: str
    size_bytes: int


@dataclass(frozen=True)
class Version(Value):
    """One write or deletion in a workspace's history. A deletion has no type, size or hash."""

    path: str
    version: int
    mime_type: str | None
    size_bytes: int | None
    content_hash: str | None
    run_id: str
    step_id: str
    created_at: datetime
    deleted: bool = False


@dataclass(frozen=True)
class Change(Value):
    """How one file differs. `from_version` is 0 for an added file."""

    path: str
    status: Literal["added", "modified", "deleted"]
    from_version: int
    to_version: int


@dataclass(frozen=True)
class Match(Value):
    """A line that a search found. Lines count from 1, and a long one is clipped."""

    path: str
    line: int
    text: str


@dataclass(frozen=True)
class Pruned(Value):
    """The IDs of what was deleted, or with `dry_run` would be."""

    dry_run: bool
    threads: list[str]
    runs: list[str]


@dataclass(frozen=True)
class Access(Value):
    """What a token allows. `thread_id` is the only thread that it reads, or None for all."""

    may_write: bool
    thread_id: str | None
    expires_at: datetime | None


@dataclass(frozen=True)
class Edit(Value):
    path: str
    version: int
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
