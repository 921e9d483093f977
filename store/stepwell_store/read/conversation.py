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
    for layer in reversed(snapshot.layers):
        for position, run_id, step, created_at, *stored in db.execute(
            """SELECT position, run_name, step, created_at, refs, body FROM messages
            WHERE workspace = ? AND position <= ? AND position > ? ORDER BY position""",
            (*layer, after),
        ):
            if size >= limits.MIB:
                return messages, after
            message = documents.unpack(db, Owner.MESSAGE, position, *stored) | {
                "runId": run_id,
                "stepId": step and step_id(run_id, step),
                "createdAt": clock.iso(created_at),
            }
            messages.append(message)
            size, after = size + len(codec.dumps(message)), position
    return messages, None
