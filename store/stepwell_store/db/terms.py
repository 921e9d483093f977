"""What runs and threads are found by: a hash of each of their metadata's entries."""

from collections.abc import Mapping

from stepwell_store.files.content import digest
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json


def terms_of(metadata: Mapping[str, Json] | None) -> list[bytes]:
    """A value that is not a string goes by its JSON."""
    return [
        digest(codec.dumps([key, value if isinstance(value, str) else _json(value)]))[:16]
        for key, value in (metadata or {}).items()
    ]


def stored_terms(stored: str | None) -> list[bytes]:
    """None for metadata that is damaged, since its owner must still be deletable."""
    try:
        return terms_of(codec.loads(stored or "{}"))
    except (ValueError, AttributeError):
        return []


def hex_terms(stored: str) -> str:
    """The SQL function `metadata_terms`, for migrations: a JSON array of hexadecimal terms."""
    return _json([term.hex() for term in stored_terms(stored)])


def _json(value: Json) -> str:
    return codec.dumps(value).decode()
