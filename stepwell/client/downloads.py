"""Answers that are too large to hold, written to a file as they arrive."""

import os
import uuid
from pathlib import Path

from stepwell.client import exchanges
from stepwell.client.plans import Plan
from stepwell.client.server import Server


def to_path(
    server: Server, route: str, query: exchanges.Query, media_type: str, path: Path
) -> Plan[None]:
    """The path gets the whole answer, or stays as it was."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with partial.open("xb") as file:
            yield from exchanges.download(server, route, query, media_type, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
