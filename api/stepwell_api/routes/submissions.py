"""Turning a run's or a signal's request into a command, refusing at once what can be seen now."""

import orjson

from stepwell_api.backend.services import Policy
from stepwell_api.http.requests import (
    DeleteStep,
    FileToWrite,
    RestoreStep,
    RunRequest,
    SignalRequest,
    WriteStep,
)
from stepwell_store.files import content, paths, rules
from stepwell_store.files.content import digest
from stepwell_store.protocol import clock
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Signal, Submission

_SHARED = (
    *(Code.ARTIFACT_INVALID_CONTENT, Code.ARTIFACT_INVALID_MIME_TYPE, Code.ARTIFACT_INVALID_PATH),
    *(Code.ARTIFACT_PATH_CONFLICT, Code.ARTIFACT_TOO_LARGE, Code.STEP_TOO_LARGE),
    *(Code.REQUEST_IDEMPOTENCY_CONFLICT, Code.UPLOAD_NOT_FOUND),
)
ERRORS = (
    *_SHARED,
    *(Code.MODEL_NOT_CONFIGURED, Code.RUN_NOT_FOUND, Code.THREAD_NOT_FOUND, Code.TENANT_DELETING),
)
SIGNAL_ERRORS = (*_SHARED, Code.RUN_ENDED, Code.WORKFLOW_TOO_LARGE)


def prepare(
    request: RunRequest,
    sent: JsonObject,
    header_key: str | None,
    policy: Policy,
    traceparent: str | None = None,
) -> Submission:
    if request.message is not None:
        _check_model(request.model, policy)
        _check_attachments(request.attachments or [])
    for index, step in enumerate(request.script or ()):
        try:
            if isinstance(step, WriteStep):
                _check_writes(step.files, policy.max_write_bytes)
            elif isinstance(step, DeleteStep | RestoreStep):
                for path in step.paths or ():
                    paths.normalize(path)
        except StepwellError as error:
            raise StepwellError(error.code, f"script[{index}]: {error.message}") from None
    key = _key(request.idempotency_key, header_key)
    run_id = clock.new_id("run")
    return Submission(run_id, sent, key, key and fingerprint(sent), traceparent=traceparent)


def prepare_signal(
    run_id: str, request: SignalRequest, sent: JsonObject, header_key: str | None, policy: Policy
) -> Signal:
    _check_writes(request.files or [], policy.max_write_bytes)
    key, files = _key(request.idempotency_key, header_key), sent.get("files") or []
    return Signal(run_id, request.name, request.payload, files, key, key and fingerprint(sent))


def _key(in_body: str | None, in_header: str | None) -> str | None:
    if in_header and in_body not in (None, in_header):
        raise StepwellError(
            Code.REQUEST_INVALID,
            "`idempotencyKey` and the Idempotency-Key header differ. Send one.",
        )
    return in_body or in_header


def _check_model(name: str | None, policy: Policy) -> None:
    if policy.has_model if name is None else name in policy.model_names:
        return
    declared = ", ".join(map(quoted, policy.model_names))
    if name is not None:
        others = f"It declares {declared}" if declared else "It has no [models.<name>] table"
        default = " Leave `model` out for the default." * policy.has_model
        message = f"The project has no model named {quoted(name)}. {others}.{default}"
    elif declared:
        message = f"The project has no default model. Give `model` as one of {declared}."
    else:
        message = (
            "A `message` needs a model. Add a [model] table to stepwell.toml and restart, or send "
            "a `script`."
        )
    raise StepwellError(Code.MODEL_NOT_CONFIGURED, message)


def _check_attachments(attachments: list[str]) -> None:
    """An earlier run of the thread may yet write them, so they need not exist."""
    for index, path in enumerate(attachments):
        try:
            paths.normalize(path)
        except StepwellError as error:
            raise StepwellError(error.code, f"attachments[{index}]: {error.message}") from None


def _check_writes(files: list[FileToWrite], max_write_bytes: int) -> None:
    written: dict[str, None] = {}
    for file in files:
        path = paths.normalize(file.path)
        content.prepare(path, file.content or b"", file.mime_type, max_write_bytes)
        written[path] = None
    for path in written:
        for folder in paths.ancestors(path):
            if folder in written:
                raise rules.is_under_a_file(path, folder)


def fingerprint(sent: JsonObject) -> str:
    """Equal for requests that differ only in the order of keys, or in naming a default."""
    meant = {"priority": "normal"} | {k: v for k, v in sent.items() if v is not None}
    meant.pop("idempotencyKey", None)
    return digest(orjson.dumps(meant, option=orjson.OPT_SORT_KEYS)).hex()
