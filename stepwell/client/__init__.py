"""The Python clients of the HTTP API. To add a request, see `plans`."""

from stepwell.client.clients import AsyncClient, Client
from stepwell.client.values import Edit, Event, FileEntry, Message, Run, RunError, Thread, Version

__all__ = [
    "AsyncClient",
    "Client",
    "Edit",
    "Event",
    "FileEntry",
    "Message",
    "Run",
    "RunError",
    "Thread",
    "Version",
]
