"""JSON Schemas of what the API answers. Objects are open, because a release may add fields."""

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import PRIORITIES
from stepwell_store.read.runs import STATUSES

REF = "#/components/schemas/{model}"


def ref(name: str) -> JsonObject:
    return {"$ref": REF.format(model=name)}


def record(**fields: JsonObject) -> JsonObject:
    """An object. A field whose name ends in `_` may be absent."""
    return {
        "type": "object",
        "properties": {name.removesuffix("_"): schema for name, schema in fields.items()},
        "required": [name for name in fields if not name.endswith("_")],
    }


def array(items: JsonObject) -> JsonObject:
    return {"type": "array", "items": items}


def nullable(schema: JsonObject) -> JsonObject:
    return {"anyOf": [schema, {"type": "null"}]}


def enum(*values: str) -> JsonObject:
    return {"type": "string", "enum": list(values)}


def about(schema: JsonObject, description: str) -> JsonObject:
    return schema | {"description": description}


def tagged_union(tag: str, members: dict[str, str]) -> JsonObject:
    """`members` maps each value of the field `tag` to a schema's name."""
    mapping = {value: REF.format(model=name) for value, name in members.items()}
    return {
        "oneOf": [ref(name) for name in members.values()],
        "discriminator": {"propertyName": tag, "mapping": mapping},
    }


TEXT: JsonObject = {"type": "string"}
FLAG: JsonObject = {"type": "boolean"}
COUNT: JsonObject = {"type": "integer", "minimum": 0}
ORDINAL: JsonObject = {"type": "integer", "minimum": 1}
TIME = TEXT | {"format": "date-time"}
OBJECT: JsonObject = {"type": "object"}
ANY = about({}, "Any JSON. Bytes within it have the shape of `Base64`.")
STEP_ID = about(TEXT, "`<runId>:<n>`, with steps counted from 1.")
CONTENT = about({"anyOf": [TEXT, ref("Base64")]}, "Text as a string, and anything else as bytes.")
_HASH = about(TEXT | {"pattern": "^[0-9a-f]{64}$"}, "The SHA-256 of the bytes.")
FILE = {
    "path": TEXT,
    "version": ORDINAL,
    "mimeType": TEXT,
    "sizeBytes": COUNT,
    "contentHash": _HASH,
}
_CURSOR = about(nullable(TEXT), "Pass it as `cursor` for the next page. Null on the last.")
_NEXT_OFFSET = about(ORDINAL, "Pass it as `offset` for the next page. Absent on the last.")
_SAID = {"runId": TEXT, "stepId": nullable(STEP_ID), "createdAt": TIME}

SCHEMAS: dict[str, JsonObject] = {
    "Error": record(
        code=about(TEXT, "Stable, for programs. A tool may fail with a code of its own."),
        message=about(TEXT, "For people: the cause, and what to do."),
    ),
    "RunError": record(code=TEXT, message=TEXT, stepId=STEP_ID),
    "Run": record(
        runId=TEXT,
        threadId=nullable(TEXT),
        status=enum(*STATUSES),
        createdAt=TIME,
        startedAt=nullable(TIME),
        endedAt=nullable(TIME),
        output=about(ANY, "Once completed: the last step's result, or the model's answer."),
        error=nullable(ref("RunError")),
        priority=enum(*PRIORITIES),
        metadata=nullable(OBJECT),
    ),
    "RunPage": record(runs=array(ref("Run")), nextCursor=_CURSOR),
    "RunBatch": record(runs=array(ref("Run"))),
    "Thread": record(id=TEXT, createdAt=TIME, metadata=nullable(OBJECT)),
    "ThreadPage": record(threads=array(ref("Thread")), nextCursor=_CURSOR),
    "Token": record(token=TEXT, expiresAt=TIME),
    "Access": record(
        mayWrite=about(FLAG, "Whether requests other than `GET` and `HEAD` are allowed."),
        threadId=about(nullable(TEXT), "The only thread that may be read. Null for all."),
        expiresAt=about(nullable(TIME), "Null for a token that does not expire."),
    ),
    "ToolCall": record(
        id=TEXT,
        toolName=TEXT,
        arguments=about(
            {"type": ["object", "string", "null"]}, "No object if the model's were unusable."
        ),
    ),
    "UserMessage": record(role=enum("user"), content=TEXT, **_SAID),
    "AssistantMessage": record(
        role=enum("assistant"), content=TEXT, toolCalls=array(ref("ToolCall")), **_SAID
    ),
    "ToolMessage": record(
        role=enum("tool"), toolCallId=TEXT, toolName=TEXT, result_=ANY, error_=ref("Error"), **_SAID
    ),
    "Message": tagged_union(
        "role", {"user": "UserMessage", "assistant": "AssistantMessage", "tool": "ToolMessage"}
    ),
    "Conversation": record(messages=array(ref("Message"))),
    "File": record(**FILE, content=CONTENT),
    "Version": about(
        record(
            path=TEXT,
            version=ORDINAL,
            mimeType=nullable(TEXT),
            sizeBytes=nullable(COUNT),
            contentHash=nullable(_HASH),
            deleted_={"type": "boolean", "const": True},
            runId=TEXT,
            stepId=STEP_ID,
            createdAt=TIME,
        ),
        "A write or a deletion. A deletion has no media type, size or hash.",
    ),
    "VersionPage": record(versions=array(ref("Version")), nextCursor=_CURSOR),
    "Workspace": record(
        workspaceId=TEXT,
        runId=nullable(TEXT),
        threadId=nullable(TEXT),
        files=array(record(**FILE, content_=CONTENT)),
        versions=array(ref("Version")),
    ),
    "FilePage": record(
        files=array(record(path=TEXT, sizeBytes=COUNT, mimeType=TEXT, version=ORDINAL)),
        total=COUNT,
        offset=COUNT,
        nextOffset_=_NEXT_OFFSET,
    ),
    "Diff": record(
        path=TEXT,
        fromVersion=COUNT,
        toVersion=COUNT,
        diff=about(TEXT, "A unified diff. Empty if the two versions are equal."),
    ),
    "Change": record(
        path=TEXT, status=enum("added", "modified", "deleted"), fromVersion=COUNT, toVersion=ORDINAL
    ),
    "Changes": record(changes=array(ref("Change"))),
    "MatchPage": record(
        matches=array(record(path=TEXT, line=ORDINAL, text=TEXT)), nextOffset_=_NEXT_OFFSET
    ),
    "Pruned": record(dryRun=FLAG, threads=array(TEXT), runs=array(TEXT)),
    "FileTools": record(tools=array(record(name=TEXT, description=TEXT, inputSchema=OBJECT))),
    "Healthy": record(ok={"type": "boolean", "const": True}),
    "Unhealthy": record(ok={"type": "boolean", "const": False}, error=ref("Error")),
}
