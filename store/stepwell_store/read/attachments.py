"""The files that a message names, as references to their versions."""

from stepwell_store.db.database import Connection
from stepwell_store.files import paths
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.resources import Attachment
from stepwell_store.read.snapshots import Snapshot


def resolve(db: Connection, snapshot: Snapshot, given: Json) -> list[Attachment]:
    """Refuses nothing, since a claim must not fail. The worker fails a run for a missing file.

    A child's request has not passed the API, so whatever is no list of paths counts as missing.
    """
    if not isinstance(given, list) or len(given) > limits.ATTACHMENTS:
        return [{"path": _spelled(given)}]
    found = (_resolve_one(db, snapshot, each) for each in given)
    return list({each["path"]: each for each in found}.values())


def _resolve_one(db: Connection, snapshot: Snapshot, given: Json) -> Attachment:
    try:
        path = paths.normalize(given)
    except StepwellError:
        return {"path": _spelled(given)}
    file = snapshot.latest(db, path)
    if file is None or file.content_hash is None:
        return {"path": path}
    return {
        "path": path,
        "version": file.version,
        "mimeType": file.mime_type or "",
        "sizeBytes": file.size or 0,
        "contentHash": file.content_hash,
    }


def _spelled(value: Json) -> str:
    text = value if isinstance(value, str) else codec.dumps(value).decode()
    return text[: limits.PATH_CHARACTERS]
