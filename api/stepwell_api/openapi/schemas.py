"""JSON Schemas of what the API answers. Objects are open, because a release may add fields."""

from dataclasses import MISSING
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, get_origin, get_type_hints

from stepwell_api.routing.answers import TEXT, TIME, enum, ref
from stepwell_store.protocol import resources as r
from stepwell_store.protocol.activity import Activity
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.logs import AttemptLog
from stepwell_store.protocol.schedules import Schedule

_NAMED = (
    r.Error,
    r.RunError,
    r.Run,
    r.Thread,
    r.Tenant,
    r.Access,
    r.ToolCall,
    r.Version,
    r.Change,
    r.ModelUsage,
)
_EVENTS = {kind.value: f"{kind.title().replace('.', '')}Event" for kind in EventType}
_PLAIN = {str: "string", int: "integer", bool: "boolean", dict: "object", NoneType: "null"}


def record(**fields: JsonObject) -> JsonObject:
    """An object. A field whose name ends in `_` may be absent."""
    return {
        "type": "object",
        "properties": {name.removesuffix("_"): schema for name, schema in fields.items()},
        "required": [name for name in fields if not name.endswith("_")],
    }


def array(items: JsonObject) -> JsonObject:
    return {"type": "array", "items": items}


def about(schema: JsonObject, description: str) -> JsonObject:
    return schema | {"description": description}


def tagged_union(tag: str, members: dict[str, str]) -> JsonObject:
    """`members` maps each value of the field `tag` to a schema's name."""
    mapping = {value: ref(name)["$ref"] for value, name in members.items()}
    return {
        "oneOf": [ref(name) for name in members.values()],
        "discriminator": {"propertyName": tag, "mapping": mapping},
    }


def schema_of(hint: Any) -> JsonObject:
    """The schema of a field's type."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        notes = [r.Wire(description=n) if isinstance(n, str) else n for n in hint.__metadata__]
        sent_as = next((note.sent_as for note in notes if note.sent_as), hint.__origin__)
        return schema_of(sent_as) | {k: v for note in notes for k, v in note.keywords.items()}
    if origin in (Union, UnionType):
        return {"anyOf": [schema_of(each) for each in arguments]}
    if origin is Literal:
        first = arguments[0]
        return enum(*arguments) if type(first) is str else schema_of(type(first)) | {"const": first}
    if origin is list:
        return array(schema_of(*arguments))
    if origin is datetime:
        return TIME
    if origin is bytes or origin in _NAMED:
        return ref("Base64" if origin is bytes else origin.__name__)
    if origin in _PLAIN:
        return {"type": _PLAIN[origin]}
    return {} if origin is Any else record(**fields_of(origin))


def fields_of(*shapes: Any) -> dict[str, JsonObject]:
    """The fields of dataclasses or TypedDicts, as `record` takes them."""
    found = {}
    for shape in shapes:
        for name, hint in get_type_hints(shape, include_extras=True).items():
            if get_origin(hint) is NotRequired:
                name, hint = f"{name}_", *get_args(hint)
            elif declared := getattr(shape, "__dataclass_fields__", None):
                has_default = declared[name].default is not MISSING
                name = r.json_keys(shape)[name] + "_" * has_default
            found[name] = schema_of(hint)
    return found


def _event(kind: EventType) -> JsonObject:
    fields = fields_of(r.Event)
    for name in ("runId", "sequence"):
        given, null = fields[name]["anyOf"]
        fields[name] = null if kind.startswith("workspace.") else given
    fields |= {"type": enum(kind.value), "payload": record(**fields_of(*kind.shapes))}
    return about(record(**fields), kind.meaning)


COUNT, ORDINAL = schema_of(r.Count), schema_of(r.Ordinal)
_CURSOR = about(schema_of(str | None), "Pass it as `cursor` for the next page. Null on the last.")
_NEXT_OFFSET = about(ORDINAL, "Pass it as `offset` for the next page. Absent on the last.")
_CONTENT, _OMITTED = schema_of(r.Content | None), schema_of(r.Omitted)
_SAID = {"runId": TEXT, "stepId": schema_of(r.StepId | None), "createdAt": TIME}

SCHEMAS: dict[str, JsonObject] = {
    **{shape.__name__: record(**fields_of(shape)) for shape in _NAMED},
    "File": record(**fields_of(r.FileInfo), content=_CONTENT, contentOmitted_=_OMITTED),
    "Upload": schema_of(r.Upload),
    "RunPage": record(runs=array(ref("Run")), nextCursor=_CURSOR),
    "Approval": schema_of(r.Approval),
    "ApprovalPage": record(approvals=array(ref("Approval")), nextCursor=_CURSOR),
    "RunBatch": record(runs=array(ref("Run"))),
    "ThreadPage": record(threads=array(ref("Thread")), nextCursor=_CURSOR),
    "Token": record(token=TEXT, expiresAt=TIME),
    "UserMessage": record(
        role=enum("user"), content=TEXT, attachments_=schema_of(list[r.Attachment]), **_SAID
    ),
    "AssistantMessage": record(
        role=enum("assistant"), content=TEXT, toolCalls=array(ref("ToolCall")), **_SAID
    ),
    "ToolMessage": record(
        role=enum("tool"),
        toolCallId=TEXT,
        toolName=TEXT,
        result_=schema_of(r.AnyJson),
        error_=ref("Error"),
        approvedArguments_=about({"type": "object"}, "If a person changed the call's."),
        **_SAID,
    ),
    "Message": tagged_union(
        "role", {"user": "UserMessage", "assistant": "AssistantMessage", "tool": "ToolMessage"}
    ),
    "Conversation": record(messages=array(ref("Message"))),
    "VersionPage": record(versions=array(ref("Version")), nextCursor=_CURSOR),
    "Workspace": record(
        workspaceId=TEXT,
        runId=schema_of(str | None),
        threadId=schema_of(str | None),
        files=array(record(**fields_of(r.FileInfo), content_=_CONTENT, contentOmitted_=_OMITTED)),
        versions=array(ref("Version")),
    ),
    "FilePage": record(
        files=schema_of(list[r.FileEntry]), total=COUNT, offset=COUNT, nextOffset_=_NEXT_OFFSET
    ),
    "Diff": record(
        path=TEXT,
        fromVersion=COUNT,
        toVersion=COUNT,
        diff=about(TEXT, "A unified diff. Empty if the two versions are equal."),
    ),
    "Changes": record(changes=array(ref("Change"))),
    "MatchPage": record(
        matches=schema_of(list[r.Match]),
        nextOffset_=_NEXT_OFFSET,
        nextCursor_=about(TEXT, "Pass it as `cursor` for the next page. Absent on the last."),
    ),
    "UsageReport": record(usage=array(ref("ModelUsage"))),
    "Schedule": schema_of(Schedule),
    "SchedulePage": record(schedules=array(ref("Schedule")), nextCursor=_CURSOR),
    "Logs": record(logs=schema_of(list[AttemptLog])),
    "Activity": schema_of(Activity),
    "Pruned": schema_of(r.Pruned),
    "FileTools": record(
        tools=array(record(name=TEXT, description=TEXT, inputSchema={"type": "object"}))
    ),
    "Healthy": record(ok=schema_of(Literal[True])),
    "Unhealthy": record(ok=schema_of(Literal[False]), error=ref("Error")),
    **{_EVENTS[kind]: _event(kind) for kind in EventType},
    "Event": about(
        tagged_union("type", _EVENTS),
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
SCHEMAS["Version"] |= {
    "description": "A write or a deletion. A deletion has no media type, size or hash."
}
