"""Stored JSON, whose long strings and bytes live in the blob table.

Each such value is replaced by null, and a row in `refs` says which null it was. Nothing is added
to the JSON itself, so no value of a user's can be mistaken for a reference.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from itertools import count
from typing import NamedTuple

from stepwell_store.db import blobs
from stepwell_store.db.buffer import Buffer, Insert
from stepwell_store.db.database import Connection, rows
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError

UNREADABLE = (ValueError, TypeError, LookupError, AttributeError)
"""What reading a damaged row raises: it may be no UTF-8, no JSON, or JSON of another shape."""
_WRAPPERS = 16
_SMALL_BYTES = 8192
_REFS = Insert("refs", "kind owner place blob is_binary", blob_by="blob")

LONG = 256
"""Characters from which a string is shared. Below that, the reference would be no smaller."""


class Owner(IntEnum):
    EVENT = 1
    REQUEST = 2
    SCRIPT = 3
    MESSAGE = 4
    SIGNAL = 5
    APPROVAL = 6


class Document(NamedTuple):
    """A value that can be stored."""

    text: str
    parts: list[tuple[int, bytes, bool]]
    """What was taken out of it: each one's place, its bytes, and whether it was tagged."""


def readable_json(value: Json) -> bytes:
    """Refuses what is so deep that the encoder would fail once a response is wrapped around it."""
    wrapped = [[[[[[[[[[[[[[[[value]]]]]]]]]]]]]]]]
    try:
        return codec.dumps(wrapped)[_WRAPPERS:-_WRAPPERS]
    except TypeError as error:
        raise StepwellError(Code.REQUEST_INVALID, f"This JSON cannot be stored: {error}.") from None


def prepare(value: Json) -> Document:
    """Refuses a value that cannot be stored."""
    text = readable_json(value)
    parts: list[tuple[int, bytes, bool]] = []
    if len(text) < LONG or _has_only_short_strings(text):
        return Document(text.decode(), parts)
    places = count()

    def take(leaf: Json) -> Json:
        if leaf is None:
            next(places)
        elif (data := _long_bytes(leaf)) is not None:
            parts.append((next(places), data, not isinstance(leaf, str)))
            return None
        return leaf

    rest = _map_leaves(value, take)
    return Document((codec.dumps(rest) if parts else text).decode(), parts)


def pack(buffer: Buffer, kind: Owner, owner: int, document: Document) -> tuple[bool, str]:
    """Store the long parts of a document. Gives its owner's `refs` column and its JSON."""
    for place, data, is_binary in document.parts:
        buffer.add(_REFS, kind, owner, place, blobs.put(buffer, data), is_binary)
    return bool(document.parts), document.text


def unpack(
    db: Connection, kind: Owner, owner: int, has_refs: bool, text: str, *, is_shown: bool = False
) -> Json:
    """A damaged string is null if the document `is_shown`. One that is acted on raises."""
    value = codec.loads(text)
    if not has_refs:
        return value
    stored = rows(
        db,
        f"""SELECT r.place, r.is_binary, {blobs.COLUMNS} FROM refs r
        LEFT JOIN blobs b ON b.id = r.blob WHERE r.kind = ? AND r.owner = ?""",
        kind,
        owner,
    )
    if not (stored or is_shown):
        raise ValueError("a stored string is missing")
    found = {}
    for ref in stored:
        try:
            data = blobs.content(db, ref)
            found[ref.place] = codec.tag(data) if ref.is_binary else data.decode()
        except ValueError:
            if not is_shown:
                raise ValueError("a stored string is missing, or does not match its hash") from None
    places = count()

    def fill(leaf: Json) -> Json:
        return found.get(next(places)) if leaf is None else leaf

    return _map_leaves(value, fill)


def damaged(error: Exception) -> StepwellError:
    return StepwellError(
        Code.STORE_DAMAGED,
        f"What the store holds for this run cannot be read ({error}). Run `stepwell verify`, "
        "and submit the run again or restore a backup.",
    )


def _has_only_short_strings(text: bytes) -> bool:
    """A look at small JSON that is quicker than a walk. False means only that it may not."""
    if len(text) > _SMALL_BYTES or b'\\"' in text:
        return False
    return max(map(len, text.split(b'"'))) < LONG


def _map_leaves(value: Json, change: Callable[[Json], Json]) -> Json:
    """`value` with each null, long string and tagged value passed through `change`, in order.

    Only what holds a change is copied: the writer waits for this, and there may be millions.
    """
    if isinstance(value, list):
        items: Iterable[tuple[Json, Json]] = enumerate(value)
    elif isinstance(value, dict) and not codec.is_tagged(value):
        items = value.items()
    else:
        return change(value)
    result = value
    for key, item in items:
        kind = type(item)
        if item is not None and (not item or kind is int or (kind is str and len(item) < LONG)):
            continue
        if (changed := _map_leaves(item, change)) is not item:
            if result is value:
                result = value.copy()
            result[key] = changed
    return result


def _long_bytes(leaf: Json) -> bytes | None:
    if isinstance(leaf, str):
        return leaf.encode() if len(leaf) >= LONG else None
    if not isinstance(leaf, dict) or len(leaf["data"]) < LONG:
        return None
    try:
        data = codec.untag(leaf)
    except ValueError:
        return None
    # Base64 has spare bits in its last group. Only the usual spelling comes back the same.
    usual = codec.tag(data[-(len(data) % 3 or 3) :])["data"] == leaf["data"][-4:]
    return data if usual and len(leaf["data"]) == (len(data) + 2) // 3 * 4 else None
