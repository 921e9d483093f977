"""A schema for each type of event, and for the ways in which events are delivered."""

from stepwell_api.openapi.schemas import COUNT, about, array, fields_of, record, tagged_union
from stepwell_api.routing.answers import TEXT, enum, ref
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.resources import Event

_NAMES = {kind.value: f"{kind.title().replace('.', '')}Event" for kind in EventType}


def _event(kind: EventType) -> JsonObject:
    fields = fields_of(Event)
    for name in ("runId", "sequence"):
        given, null = fields[name]["anyOf"]
        fields[name] = null if kind.startswith("workspace.") else given
    fields |= {"type": enum(kind.value), "payload": record(**fields_of(*kind.shapes))}
    return about(record(**fields), kind.meaning)


SCHEMAS: dict[str, JsonObject] = {
    **{_NAMES[kind]: _event(kind) for kind in EventType},
    "Event": about(
        tagged_union("type", _NAMES),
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
