"""The shapes of request bodies."""

import unicodedata
from itertools import islice
from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.errors import Code, StepwellError

_MOST_FIELDS = 32
_WITH_A_MESSAGE = (
    *("instructions", "tools", "model", "max_turns", "max_tokens"),
    *("output_schema", "attachments"),
)


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _with_few_unknown_fields(cls, value: Any) -> Any:
        """One is enough for a refusal, and pydantic would describe each of a million."""
        if not isinstance(value, dict) or len(value) <= _MOST_FIELDS:
            return value
        known = {to_camel(name) for name in cls.model_fields} & value.keys()
        return {key: value[key] for key in (*islice(value, _MOST_FIELDS), *known)}


def _either(**kinds: Any) -> ConfigDict:
    """Tells the schema what a validator enforces: just one of these fields has its JSON type."""
    choices: list[Any] = [
        {"required": [name], "properties": {name: {"type": kind}}} for name, kind in kinds.items()
    ]
    return ConfigDict(json_schema_extra={"oneOf": choices})


def _bounded(metadata: dict[str, Any]) -> dict[str, Any]:
    if len(codec.dumps(metadata)) > limits.METADATA_BYTES:
        raise StepwellError(
            Code.REQUEST_TOO_LARGE, "`metadata` may be 64 KiB as JSON. Put larger data in a file."
        )
    if len(metadata) > limits.METADATA_KEYS:  # The writer indexes each one.
        raise StepwellError(
            Code.REQUEST_TOO_LARGE,
            f"`metadata` may have {limits.METADATA_KEYS} keys. Nest the rest under one of them.",
        )
    return metadata


def _short(schema: dict[str, Any]) -> dict[str, Any]:
    if len(codec.dumps(schema)) > limits.SCHEMA_BYTES:
        message = "`outputSchema` may be 128 KiB as JSON. Share its repeated parts with `$ref`."
        raise StepwellError(Code.REQUEST_TOO_LARGE, message)
    return schema


def addressable(name: str) -> str:
    has_control = any(unicodedata.category(character) == "Cc" for character in name)
    if has_control or "/" in name or name != name.strip() or not name.strip("."):
        raise ValueError(
            "a name or an ID has no slash, control character or outer space, and is not just dots"
        )
    return name


class Base64(Body):
    """Bytes on a JSON surface."""

    encoding: Literal["base64"]
    data: str


Metadata: TypeAlias = Annotated[dict[str, Any], AfterValidator(_bounded)]
Key: TypeAlias = Annotated[str, Field(min_length=1, max_length=255)]
Budget: TypeAlias = Annotated[int, Field(ge=1, lt=2**53)]
Content: TypeAlias = Annotated[
    str | bytes, PlainValidator(codec.decode_content, json_schema_input_type=str | Base64)
]


class FileToWrite(Body):
    """It has `content`, or an `uploadId`. `mimeType` follows the extension by default, and
    `executable` stays as the path has it. `ifVersion` must be the latest; 0 for none."""

    model_config = _either(content=["string", "object"], uploadId="string")

    path: str
    content: Content | None = None
    upload_id: Key | None = None
    mime_type: str | None = None
    executable: bool | None = None
    if_version: int | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _has_bytes(self) -> "FileToWrite":
        if (self.content is None) == (self.upload_id is None):
            raise ValueError("a file needs either `content` or an `uploadId`")
        return self


class _Step(Body):
    continue_on_error: bool | None = None


class WriteStep(_Step):
    """Writes all of the files, or none."""

    type: Literal["artifact.write"]
    files: list[FileToWrite] = Field(max_length=limits.STEP_WRITES, fail_fast=True)


class DeleteStep(_Step):
    """Deletes all of the files, or none. Their versions stay readable."""

    type: Literal["artifact.delete"]
    paths: list[str] = Field(max_length=limits.STEP_WRITES, fail_fast=True)


class RestoreStep(_Step):
    """Brings the files, or just `paths`, back to how a run left them or found them."""

    model_config = _either(runId="string", beforeRunId="string")

    type: Literal["artifact.restore"]
    run_id: Key | None = None
    before_run_id: Key | None = None
    paths: list[str] | None = Field(default=None, max_length=limits.MERGE_FILES, fail_fast=True)

    @model_validator(mode="after")
    def _has_target(self) -> "RestoreStep":
        if (self.run_id is None) == (self.before_run_id is None):
            raise ValueError("a restore needs either `runId` or `beforeRunId`")
        return self


class ToolStep(_Step):
    """Calls one of the project's tools, or a built-in one."""

    type: Literal["tool.call"]
    tool_name: str = Field(min_length=1, max_length=255)
    arguments: dict[str, Any] | None = None


_AnyStep: TypeAlias = WriteStep | DeleteStep | RestoreStep | ToolStep
STEP_TYPES = {get_args(step.model_fields["type"].annotation)[0] for step in get_args(_AnyStep)}
Step: TypeAlias = Annotated[_AnyStep, Field(discriminator="type")]
Script: TypeAlias = Annotated[
    list[Step], Field(min_length=1, max_length=limits.SCRIPT_STEPS, fail_fast=True)
]


Tenant: TypeAlias = Annotated[Key, AfterValidator(addressable)]


class RunRequest(Body):
    """Without `threadId`, the run gets a workspace to itself."""

    model_config = _either(script="array", message="string", workflow="string", target="string")

    script: Script | None = None
    message: Annotated[str, Field(pattern=r"\S")] | None = None
    instructions: str | None = None
    tools: list[Key] | None = Field(default=None, max_length=1000, fail_fast=True)
    model: Key | None = Field(default=None, description="A name under `[models]` in stepwell.toml.")
    max_turns: Budget | None = None
    max_tokens: Budget | None = Field(default=None, description="Input and output, in all.")
    output_schema: Annotated[dict[str, Any], AfterValidator(_short)] | None = Field(
        default=None, description="A JSON Schema that the run's `output` will fit."
    )
    attachments: list[str] | None = Field(
        default=None,
        max_length=limits.ATTACHMENTS,
        fail_fast=True,
        description="The paths of images and PDFs in the workspace.",
    )
    workflow: Key | None = None
    target: Annotated[Key, Field(description="The name of a workflow or of a tool.")] | None = None
    arguments: dict[str, Any] | None = None
    thread_id: str | None = None
    metadata: Metadata | None = None
    priority: Literal["high", "normal", "low"] | None = None
    idempotency_key: Key | None = None
    tenant: Tenant | None = Field(default=None, description="With `threadId`, the thread's.")
    timeout_seconds: float | None = Field(
        default=None, gt=0, allow_inf_nan=False, description="From its start, waits included."
    )

    @model_validator(mode="after")
    def _has_work(self) -> "RunRequest":
        if [self.script, self.message, self.workflow, self.target].count(None) != 3:
            raise ValueError("a run needs either a `script` or a `message` or a `workflow`")
        if self.message is None and not self.model_fields_set.isdisjoint(_WITH_A_MESSAGE):
            given = [f"`{to_camel(n)}`" for n in _WITH_A_MESSAGE if getattr(self, n) is not None]
            if given:
                other = "script" if self.script else "workflow"
                raise ValueError(f"{' and '.join(given)} must go with a `message`, not a `{other}`")
        if self.arguments is not None and not (self.workflow or self.target):
            raise ValueError("`arguments` goes with a `workflow`")
        return self


class BatchRequest(Body):
    runs: list[RunRequest] = Field(max_length=limits.BATCH_RUNS, fail_fast=True)


def _small(value: Any) -> Any:
    if len(codec.dumps(value)) > limits.RESULT_BYTES:
        message = (
            "A payload, or changed arguments, may be 2 MiB as JSON. Put larger data in a file."
        )
        raise StepwellError(Code.REQUEST_TOO_LARGE, message)
    return value


class SignalRequest(Body):
    """`files` are written by the step that receives it."""

    name: Annotated[Key, Field(pattern=r"\S")]
    payload: Annotated[Any, AfterValidator(_small)] = None
    files: list[FileToWrite] | None = Field(
        default=None, max_length=limits.STEP_WRITES, fail_fast=True
    )
    idempotency_key: Key | None = None


class DecisionRequest(Body):
    """`arguments` replace those of a call that has not executed."""

    decision: Literal["approve", "reject"]
    message: str | None = Field(default=None, max_length=limits.MESSAGE_CHARACTERS)
    by: Key | None = None
    arguments: Annotated[dict[str, Any], AfterValidator(_small)] | None = None


class ThreadRequest(Body):
    """`id` is generated by default. `forkFrom` is the ID of an ended run to start from."""

    id: Annotated[Key, AfterValidator(addressable)] | None = None
    metadata: Metadata | None = None
    fork_from: Key | None = None
    tenant: Tenant | None = None


class PruneRequest(Body):
    older_than: float = Field(ge=0)
    dry_run: bool | None = None


class TokenRequest(Body):
    expires_in: float = Field(default=3600, gt=0, le=366 * 86_400)
