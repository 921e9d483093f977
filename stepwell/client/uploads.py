"""`client.uploads`, and sending a file as a request's raw body."""

import os
import re
import uuid
from contextlib import ExitStack
from functools import partial

from stepwell.client import exchanges, submissions
from stepwell.client.drivers import Driver, RequestGroup, call
from stepwell.client.operations import Offload, Operation, Send
from stepwell.client.server import Server, route, segment
from stepwell.client.sources import Local, Progress, Source
from stepwell_store.files import media_types, paths
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.resources import Run, Upload


class Uploads(RequestGroup[Driver]):
    @call
    def create(self, source: Local, *, progress: Progress | None = None) -> Operation[Upload]:
        """Send a path's or a binary file's bytes, for `files` entries to name for a day."""
        send = partial(Send, "POST", "/v1/uploads", {})
        return Upload.from_json((yield from _send(self._server, send, source, progress)))


def put(
    server: Server,
    thread_id: str,
    path: str,
    source: Local,
    mime_type: str | None = None,
    *,
    if_version: int | None = None,
    executable: bool | None = None,
    idempotency_key: str | None = None,
    progress: Progress | None = None,
) -> Operation[Run]:
    """Submit the run that writes one file. The key is chosen here, once for all its tries."""
    key = idempotency_key or uuid.uuid4().hex
    if not re.fullmatch(r"[!-~]+( +[!-~]+)*", key):
        message = "An upload's idempotency key is sent as a header. Use printable ASCII."
        raise StepwellError(Code.REQUEST_INVALID, message)
    headers = {"Idempotency-Key": key} | submissions.trace_headers()
    if mime_type is not None:
        headers["Content-Type"] = media_types.checked(mime_type)
    url = f"{route('thread', thread_id)}/workspace/files/{segment(paths.normalize(path))}"
    query = exchanges.parameters({"ifVersion": if_version, "executable": executable})
    send = partial(Send, "PUT", url, query, headers=headers)
    return Run.from_json((yield from _send(server, send, source, progress)))


def _send(
    server: Server, send: "partial[Send]", source: Local, progress: Progress | None
) -> Operation[Json]:
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            file = stack.enter_context((yield Offload(partial(open, source, "rb", buffering=0))))
        else:
            file = source
        body = yield Offload(partial(Source, file, progress))
        return (yield from exchanges.answer(server, send(body=body)))
