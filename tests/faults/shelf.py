"""A model of the threads that hold large files, and the promises about what they read back."""

import contextlib
import random
import uuid
from dataclasses import dataclass, field

import httpx

from tests.faults.history import require
from tests.support.api import body, pick
from tests.support.steps import sha256
from tests.support.waiting import wait_for

_PREFIX = "files-"


def is_deletable(event):
    """Whether it is of these threads. No other thread of the round is ever deleted."""
    return event["workspaceId"].startswith(_PREFIX)


@dataclass
class Thread:
    name: str = field(default_factory=lambda: _PREFIX + uuid.uuid4().hex)
    history: list = field(default_factory=list)
    """The path, version, step ID and bytes of all that it must have."""

    @property
    def route(self):
        return f"/v1/threads/{self.name}"

    def add(self, step_id, path, data):
        version = 1 + sum(each[0] == path for each in self.history)
        self.history.append((path, version, step_id, data))


class Shelf:
    """One client's threads. It waits for each of its runs, so the model is never in doubt."""

    def __init__(self, client, counts):
        self._client = client
        self._counts = counts
        self.threads = []
        self.dropped = set()
        """The hashes of what its deleted threads held."""

    def create(self, parent=None, run_id=None):
        thread = Thread(history=list(parent.history) if parent else [])
        request = {"id": thread.name, "forkFrom": run_id}
        response = self._client.insist("POST", "/v1/threads", json=request)
        require(response.status_code in (201, 409), "a thread can be made", response.text)
        self.threads.append(thread)
        return thread

    def delete(self, thread):
        # A 404 may answer the repeat of a request whose first answer was lost.
        response = self._client.insist("DELETE", thread.route)
        require(response.status_code in (204, 404), "a thread can be removed", response.text)
        self.threads.remove(thread)
        self.dropped.update(sha256(data) for *_, data in thread.history)
        self._counts["threads deleted"] += 1

    def compare(self, thread):
        stored = body(self._client.insist("GET", f"{thread.route}/workspace?content=false"))
        listed = [pick(v, "path", "version", "stepId", "contentHash") for v in stored["versions"]]
        expected = [(*place, sha256(data)) for *place, data in thread.history]
        promise = "a streamed file appears with its step's result or never"
        require(listed == expected, promise, (thread.name, listed, expected))

    def read_back(self, thread):
        self.compare(thread)
        for entry in thread.history:
            # A kill breaks a download off, but only damage does so again and again.
            is_read = any(self.download(thread, entry) for _ in range(5))
            require(is_read, "every version reads back", (thread.name, *entry[:2]))
            self._counts["versions read back"] += 1

    def download(self, thread, entry, ranged=False, is_doomed=False):
        """Whether it looked whole."""
        path, version, _, data = entry
        start = random.randrange(len(data)) if ranged else 0
        http, route = self._client.api.http, f"{thread.route}/workspace/exports"
        self._client.insist("GET", thread.route)  # Until the API is up.

        def answer():
            response = http.get(
                route,
                params={"path": path, "version": version},
                headers={"Range": f"bytes={start}-"} if ranged else {},
            )
            if response.status_code == 503 and "storage.unavailable" in response.text:
                return None
            return response

        with contextlib.suppress(httpx.TransportError):
            response = wait_for(answer, "the object store to be used again")
            if response.is_success:
                promise = "no download that looks whole is wrong"
                require(response.content == data[start:], promise, (thread.name, path, start))
                return True
            is_excused = response.status_code in ((404, 503) if is_doomed else (503,))
            require(is_excused, "every version reads back", (thread.name, path, response.text))
        return False
