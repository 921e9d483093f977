"""The long-running commands. Each blocks until SIGINT or SIGTERM; a second one ends the grace."""

import logging
import socket
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TYPE_CHECKING

from stepwell.config.options import Options
from stepwell.config.settings import ProjectSettings
from stepwell.runtime import logs, server_files
from stepwell.runtime.assembly import Assembly
from stepwell_store.protocol.bus import BusError
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.process import forks
from stepwell_worker.process.loops import relax_collector

if TYPE_CHECKING:
    from stepwell.runtime.reload import Edition
    from stepwell_worker.process.child import Parent, Work

log = logging.getLogger("stepwell")


class _Process:
    def __init__(self, options: Options, settings: ProjectSettings | None = None) -> None:
        self._fault: StepwellError | None = None
        self.parts = Assembly(options, self._failed, settings=settings)

    def run(self, role: AbstractContextManager[object], url: str | None = None) -> None:
        forks.handle_stop_signals(self._signalled)
        with role, ExitStack() as stack:
            if url:
                stack.enter_context(server_files.announce(self.parts.options.database, url))
                log.info("api.listening", extra={"fields": {"url": url}})
            self.wait()
            log.info("stepwell.stopping")

    def wait(self) -> None:
        """Until the shutdown begins. Raises the fault that began it, if one did."""
        relax_collector()
        self.parts.wait_for(lambda: False)
        if self._fault:
            raise self._fault

    def _failed(self, error: StepwellError) -> None:
        self._fault = self._fault or error
        self.parts.shutdown.hurry()

    def _signalled(self) -> None:
        if self.parts.shutdown.has_begun():
            self.parts.shutdown.hurry()
        self.parts.shutdown.begin()


def serve(options: Options) -> None:
    from stepwell.config import credentials
    from stepwell.runtime import http_server

    process = _Process(options)
    tokens = credentials.from_environment()
    with http_server.listen(options.host, options.port, tokens.full is not None) as listener:
        if options.pool == "threads":
            role = process.parts.everything(listener, tokens)
        else:
            role = process.parts.with_children(_work(options), listener, tokens)
        process.run(role, http_server.url_of(listener))


def api(options: Options) -> None:
    from stepwell.config import credentials
    from stepwell.runtime import http_server

    process = _Process(_with_broker("api", options))
    tokens = credentials.from_environment()
    with http_server.listen(options.host, options.port, tokens.full is not None) as listener:
        role = process.parts.api(process.parts.connect(), listener, tokens)
        process.run(role, http_server.url_of(listener))


def writer(options: Options) -> None:
    process = _Process(_with_broker("writer", options))
    process.run(process.parts.writer(process.parts.connect(), process.parts.celery()))


def worker(options: Options) -> None:
    process = _Process(_with_broker("worker", options))
    parts = process.parts
    if options.pool == "threads":
        process.run(parts.threads(parts.connect(), parts.celery(), parts.toolkit()))
    else:
        process.run(parts.children(_work(options), parts.connect()))


def _work(options: Options) -> "Work":
    return partial(_child, options, logging.root.level, "json" if logs.is_json() else "text")


def _child(
    options: Options,
    log_level: int,
    log_format: str,
    parent: "Parent",
    edition: "Edition | None" = None,
) -> None:
    """The work of a worker's child process, which alone imports the tools."""
    logs.configure(log_level, log_format)
    process = _Process(options, edition.settings if edition else None)
    parts = process.parts
    parent.relay_to(parts.shutdown)
    if edition:
        edition.install(options.project, parent)
    toolkit = parts.toolkit(edition.modules if edition else None)
    forks.handle_stop_signals(parts.shutdown.begin)  # An import may have replaced the handlers.
    with parts.as_child(parent, toolkit):
        process.wait()


def check(role: str, options: Options) -> None:
    """Raise unless the role can do its work: a health check for a container."""
    try:
        problem = _api_problem(options) if role == "api" else _bus_problem(role, options)
    except (BusError, OSError) as error:
        problem = str(error)
    if problem:
        raise StepwellError(Code.STORE_UNAVAILABLE, f"The {role} is not working: {problem}")


def _api_problem(options: Options) -> str | None:
    import httpx

    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
    url = httpx.URL(scheme="http", host=host, port=options.port, path="/health")
    try:
        response = httpx.get(url, trust_env=False)
    except httpx.TransportError as error:
        return f"{url} does not answer ({error})."
    return None if response.is_success else response.text


def _bus_problem(role: str, options: Options) -> str | None:
    if options.broker is None:
        message = f"--role {role} needs its --broker. To check `stepwell serve`, use --role api."
        raise StepwellError(Code.CONFIG_INVALID, message)
    bus = _Process(options).parts.connect()
    if role == "worker":
        is_here = any(worker.host == socket.gethostname() for worker in bus.roster.workers())
        return None if is_here else "no worker on this host has been heard by the broker."
    presence = bus.roster.writer()
    if presence is None:
        return "no writer is registered on the broker."
    return presence.problem or presence.stall


def _with_broker(role: str, options: Options) -> Options:
    if options.broker is None:
        raise StepwellError(
            Code.CONFIG_INVALID,
            f"`stepwell {role}` needs --broker redis://… (or STEPWELL_BROKER). To run everything "
            "on one machine with no broker, use `stepwell serve`.",
        )
    return options
