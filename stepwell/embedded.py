"""Stepwell inside the caller's process."""

import logging
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import httpx

from stepwell.assembly import Assembly
from stepwell.options import Options
from stepwell_store.errors import StepwellError

log = logging.getLogger("stepwell")

BASE_URL = "http://localhost"


class Embedded:
    """Opens no port: the API listens on a Unix socket, in a folder private to this user."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._stack = ExitStack()
        self.socket_path = ""

    def __enter__(self) -> Self:
        assembly = Assembly(self._options, _report)
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stepwell-"))
            self.socket_path = str(Path(folder, "api"))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(self.socket_path)
            stack.enter_context(assembly.everything(listener))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def http(self) -> httpx.Client:
        transport = httpx.HTTPTransport(uds=self.socket_path, verify=False)
        return httpx.Client(transport=transport, base_url=BASE_URL, timeout=90)


def _report(error: StepwellError) -> None:
    log.error("stepwell.failed", extra={"fields": {"error": error}})
