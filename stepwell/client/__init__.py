"""The Python clients of the HTTP API. To add a request, see `operations`."""

from stepwell.client.clients import AsyncClient, Client
from stepwell_store.protocol.resources import (
    Access,
    Change,
    Edit,
    Event,
    FileEntry,
    Match,
    Message,
    Pruned,
    Run,
    RunError,
    Thread,
    Version,
)

__all__ = [
    "Access",
    "AsyncClient",
    "Change",
    "Client",
    "Edit",
    "Event",
    "FileEntry",
    "Match",
    "Message",
    "Pruned",
    "Run",
    "RunError",
    "Thread",
    "Version",
]
