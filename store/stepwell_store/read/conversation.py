"""A workspace's conversation: the messages of its model runs, in order."""

from stepwell_store.db import documents
from stepwell_store.db.database import Connection
from stepwell_store.db.documents import Owner
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import step_id
from stepwell_store.read.snapshots import Snapshot


def page(db: Connection, snapshot: Snapshot, after: int) -> tuple[list[JsonObject], int | None]:
    """About a mebibyte of messages past the position `after`, and where the rest starts."""
    messages: list[JsonObject] = []
    size = 0
    columns = "position, run_name, step, created_at, refs, body"
    for row in snapshot.in_order(db, columns, "messages v", after):
        if size >= limits.MIB:
            return messages, after
        message = documents.unpack(db, Owner.MESSAGE, row.position, row.refs, row.body) | {
            "runId": row.run_name,
            "stepId": row.step and step_id(row.run_name, row.step),
            "createdAt": clock.iso(row.created_at),
        }
        messages.append(message)
        size, after = size + len(codec.dumps(message)), row.position
    return messages, None
