"""A schema for each type of event, and for the ways in which events are delivered."""

from stepwell_api.openapi.schemas import (
    ANY,
    CONTENT,
    COUNT,
    FILE,
    ORDINAL,
    STEP_ID,
    TEXT,
    TIME,
    about,
    array,
    enum,
    nullable,
    record,
    ref,
    tagged_union,
)
from stepwell_store.protocol.codec import JsonObject

_USAGE = record(
    inputTokens=COUNT, outputTokens=COUNT, cacheReadTokens=COUNT, cacheWriteTokens=COUNT
)

PAYLOADS: dict[str, tuple[str, JsonObject]] = {
    "run.queued": ("The run is on disk.", record()),
    "run.started": ("A worker has taken the run for the first time.", record()),
    "run.resumed": ("The failed run is queued again.", record()),
    "run.cancelled": ("The run was cancelled.", record()),
    "run.completed": ("The run has ended well.", record(output=ANY)),
    "run.failed": ("A step has failed the run.", record(error=ref("RunError"))),
    "tool.call": ("A tool's step begins.", record(stepId=STEP_ID, toolName=TEXT, arguments=ANY)),
    "tool.result": (
        "A step has ended, with either `result` or `error`.",
        record(stepId=STEP_ID, toolName=TEXT, result_=ANY, error_=ref("Error")),
    ),
    "step.retried": (
        "That attempt has ended, and another will follow.",
        record(stepId=STEP_ID, attempt=ORDINAL, error=ref("Error")),
    ),
    "model.response": (
        "A model's turn is recorded.",
        record(
            stepId=STEP_ID,
            content=TEXT,
            toolCalls=array(ref("ToolCall")),
            usage=_USAGE,
            finishReason=nullable(TEXT),
        ),
    ),
    "artifact.file.written": (
        "A file has a new version. `content=false` leaves its content out.",
        record(stepId=STEP_ID, **FILE, content_=CONTENT),
    ),
    "artifact.file.deleted": (
        "A file was deleted, which is a version too.",
        record(stepId=STEP_ID, path=TEXT, version=ORDINAL),
    ),
    "workspace.forked": ("This thread was forked from that run.", record(forkFrom=TEXT)),
    "workspace.deleted": ("A thread, or a run without one, was deleted.", record()),
}


def _name(kind: str) -> str:
    return f"{kind.title().replace('.', '')}Event"


def _envelope(kind: str, meaning: str, payload: JsonObject) -> JsonObject:
    has_run = not kind.startswith("workspace.")
    event = record(
        schemaVersion={"type": "integer", "const": 1},
        id=TEXT,
        workspaceId=TEXT,
        threadId=nullable(TEXT),
        runId=TEXT if has_run else {"type": "null"},
        sequence=about(ORDINAL, "Counts the run's events.") if has_run else {"type": "null"},
        position=about(ORDINAL, "Rises across the whole store, and may skip numbers."),
        timestamp=TIME,
        type=enum(kind),
        payload=payload,
    )
    return about(event, meaning)


SCHEMAS: dict[str, JsonObject] = {
    **{_name(kind): _envelope(kind, *entry) for kind, entry in PAYLOADS.items()},
    "Event": about(
        tagged_union("type", {kind: _name(kind) for kind in PAYLOADS}),
        "Skip types and fields that you do not know: releases may add them.",
    ),
    "EventPage": record(
        events=array(ref("Event")), nextAfter=about(COUNT, "Pass it as the next `after`.")
    ),
    "EventFrame": about(
        record(
            id=about(TEXT | {"pattern": "^[0-9]+$"}, "The cursor to go on from."),
            event_=about(enum("message"), "Never sent: frames have the default name."),
            data_=TEXT | {"contentMediaType": "application/json", "contentSchema": ref("Event")},
        ),
        "One frame of a stream of server-sent events.",
    ),
}
