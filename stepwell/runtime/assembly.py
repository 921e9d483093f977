"""Putting the API, the writer and the workers together. Each role imports only its own parts."""

import glob
import logging
import os
import socket
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING

from stepwell.config.options import Options
from stepwell.config.settings import ProjectSettings, load_settings
from stepwell_store.protocol import codec
from stepwell_store.protocol.bus import Bus, BusError, CallersBus, Worker
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import Request, Vouch
from stepwell_worker.process import forks, open_files
from stepwell_worker.process.shutdown import Shutdown

if TYPE_CHECKING:
    from stepwell_api.auth.tokens import Tokens
    from stepwell_api.backend.services import Backend
    from stepwell_store.objects.bucket import Bucket
    from stepwell_worker.bus.broker import Broker
    from stepwell_worker.celery.app import App
    from stepwell_worker.plans.project import ProjectToolkit
    from stepwell_worker.process.child import Parent, Work
    from stepwell_worker.tools.declaration import Tool

DEFAULT_THREADS = 64
DEFAULT_PROCESSES = 8


class Assembly:
    """`fatal` is told, on any thread, of a fault that this process cannot go on with."""

    def __init__(
        self,
        options: Options,
        fatal: Callable[[StepwellError], None],
        tools: Sequence["Tool"] = (),
        settings: ProjectSettings | None = None,
    ) -> None:
        self._inline_tools = tools
        self.options = options
        self.settings = settings or load_settings(options.project)
        self.shutdown = Shutdown(options.grace)
        self._fatal = fatal
        self._checks_storage = True
        open_files.raise_limit()

    def connect(self) -> Bus:
        if self.options.broker is None:
            from stepwell_worker.bus.local import LocalBus

            return LocalBus()
        from stepwell_worker.bus.redis import RedisBus
        from stepwell_worker.bus.redis_connections import connect

        return RedisBus(connect(self.options.broker), self.options.namespace)

    @cached_property
    def _broker(self) -> "str | Broker":
        from stepwell_worker.bus.broker import MemoryBroker

        return self.options.broker or MemoryBroker()

    @cached_property
    def _bucket(self) -> "Bucket | None":
        """All the roles in a process share it. It is checked before the first of them starts."""
        from stepwell_store.objects.bucket import Bucket

        if self.settings.storage is None:
            return None
        bucket = Bucket(self.settings.storage.url)
        if self._checks_storage:
            bucket.check()
        return bucket

    def toolkit(self, known: Collection[str] | None = None) -> "ProjectToolkit":
        from stepwell_worker.plans.model.config import Models
        from stepwell_worker.plans.project import ProjectToolkit
        from stepwell_worker.tools.registry import Registry, load_tools

        tools = load_tools(self.options.project, self.settings.tools, known)
        tools += [tool for tool in self._inline_tools if tool not in tools]
        models = Models.declared(self.settings.model_dump(include={"model", "models"}))
        artifacts = self.settings.artifacts
        registry = Registry(tools, artifacts.access, artifacts.extra_tools)
        return ProjectToolkit(registry, models, self.settings.approvals.paths)

    @contextmanager
    def everything(self, listener: socket.socket, tokens: "Tokens | None" = None) -> Iterator[None]:
        """All three roles. They stop in order: submissions, steps, the API's reads, the writer."""
        with forks.withholding_sockets(listener):  # A module may fork as it is imported.
            toolkit = self.toolkit()
        app, bus = self.celery(), self.connect()
        with (
            self.writer(bus, app),
            self.api(bus, listener, tokens) as backend,
            self.threads(bus, app, toolkit),
            closing(backend.changes),
        ):
            yield

    @contextmanager
    def with_children(
        self, work: "Work", listener: socket.socket, tokens: "Tokens"
    ) -> Iterator[None]:
        """As `everything`, with the tools in child processes. Those start first, so that a mistake
        in the project stops all of it, and import while this process does."""
        bus, is_ready = self.connect(), threading.Event()
        with ExitStack() as children:
            children.enter_context(self.children(work, bus, is_ready.set))
            for module in "stepwell_worker.writer.service", "stepwell_api.app":
                import_module(module)
            self.wait_for(is_ready.is_set)
            if self.shutdown.has_begun():
                children.close()  # Raises the cause, unless that was a signal.
            with (
                self.writer(bus, self.celery()),
                self.api(bus, listener, tokens) as backend,
                children.pop_all(),
                closing(backend.changes),
            ):
                yield

    def wait_for(self, condition: Callable[[], bool]) -> None:
        """Or until the shutdown begins."""
        shutdown = self.shutdown
        # A signal may land on any thread, and its handler runs only once the main one wakes.
        while not shutdown.wait_for(lambda: condition() or shutdown.has_begun(), 0.2):
            pass

    @contextmanager
    def without_workers(self, listener: socket.socket) -> Iterator[None]:
        """Runs are accepted, but none is executed and no tool is imported."""
        bus = self.connect()
        with self.writer(bus, self.celery()), self.api(bus, listener, None):
            yield

    @contextmanager
    def reading(self, listener: socket.socket) -> Iterator[None]:
        """The API alone. No writer tells it of commits, so its streams look for them by turns."""
        from stepwell_store.db.database import in_present_format
        from stepwell_worker.process.loops import Loop

        self._checks_storage = False  # Most reads need no key.
        bus = self.connect()
        with ExitStack() as stack:
            database = stack.enter_context(in_present_format(self.options.database))
            self.options = replace(self.options, db=database)
            stack.enter_context(self.api(bus, listener, None))
            stack.callback(Loop("poll", lambda: bus.reply({}, "ends"), pause=0.2).start().stop)
            yield

    def celery(self, broker: "Broker | None" = None) -> "App":
        from stepwell_worker.celery.app import App

        return App(broker or self._broker, self.options.namespace)

    @contextmanager
    def writer(self, bus: Bus, app: "App") -> Iterator[None]:
        from stepwell_store.apply.batch import Policy
        from stepwell_worker.writer.service import run_writer

        settings = self.settings
        policy = Policy(
            lease_seconds=settings.runs.lease_seconds,
            max_write_bytes=settings.artifacts.max_write_bytes,
            max_file_bytes=settings.artifacts.max_file_bytes,
            approval_seconds=settings.approvals.timeout_seconds,
            max_running=settings.tenants.max_running,
            idle_seconds=settings.retention.idle_seconds,
            storage_url=settings.storage.url if settings.storage else None,
            storage_grace_seconds=settings.storage.grace_seconds if settings.storage else 0,
        )
        stream = None
        if self.options.broker:
            from stepwell_worker.bus.redis_connections import Connections, connect
            from stepwell_worker.writer.publisher import ResultStream

            budget = self.settings.events.stream_bytes
            stream = ResultStream(
                Connections(connect(self.options.broker)), self.options.namespace, budget
            )
        with (
            self._withholding(".lock"),
            run_writer(
                self.options.database,
                policy,
                bus,
                app,
                stream,
                self._fatal,
                self.shutdown,
                self._bucket,
            ),
        ):
            yield

    @contextmanager
    def api(
        self, bus: Bus, listener: socket.socket, tokens: "Tokens | None"
    ) -> Iterator["Backend"]:
        from stepwell.runtime import http_server
        from stepwell_api.app import create_app
        from stepwell_api.auth.tokens import Tokens
        from stepwell_api.backend.reader import Reader
        from stepwell_api.backend.services import Backend, Policy
        from stepwell_worker.bus.link import Link

        with ExitStack() as stack:
            stack.enter_context(forks.withholding_sockets(listener))
            stack.enter_context(self._withholding(".*.server"))  # See `server_files`.
            reader = stack.enter_context(closing(Reader(self.options.database)))
            link = stack.enter_context(closing(Link(bus, reader, self._fatal)))
            settings = self.settings
            policy = Policy(
                max_write_bytes=settings.artifacts.max_write_bytes,
                max_file_bytes=settings.artifacts.max_file_bytes,
                has_model=settings.model is not None,
                model_names=tuple(settings.models),
                tokens=tokens or Tokens(),
                cors_origins=settings.api.cors_origins,
                file_tools=self._file_tools,
            )
            backend = Backend(reader, link, policy, self._bucket)
            stack.callback(backend.live_text.close)
            stack.enter_context(http_server.serving(create_app(backend), listener))
            stack.callback(backend.changes.close)
            yield backend

    def _withholding(self, suffix: str) -> AbstractContextManager[None]:
        """Keep the locked files beside the database from a tool's forked children."""
        database = self.options.database.resolve()
        return forks.withholding_files(database.parent, glob.escape(database.name) + suffix)

    def _file_tools(self) -> list[JsonObject]:
        from stepwell_worker.tools.registry import Registry

        artifacts = self.settings.artifacts
        return [
            {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
            for tool in Registry((), artifacts.access, artifacts.extra_tools).offered
        ]

    def threads(
        self, bus: CallersBus, app: "App", toolkit: "ProjectToolkit", parent: "Parent | None" = None
    ) -> AbstractContextManager[None]:
        """A worker on this process's threads, or this process's share of its `parent`'s."""
        from stepwell_worker.celery.workers import Share, run_threads

        queues = tuple(self.options.queues or toolkit.registry.queues)
        pid = os.getppid() if parent else os.getpid()
        worker = Worker(socket.gethostname(), pid, queues, self._slots, process=os.getpid())
        fields: JsonObject = {"queues": ",".join(queues), "concurrency": self._slots}

        def on_ready() -> None:
            if parent:
                parent.ready(fields)
            else:
                _log_ready(fields)

        slots = self._slots // self._processes if parent else self._slots
        share = Share(worker, slots, on_ready, parent)
        return run_threads(app, bus, toolkit, share, self.shutdown, self._fatal, self._bucket)

    def children(
        self, work: "Work", bus: Bus, on_ready: Callable[[], None] = lambda: None
    ) -> AbstractContextManager[None]:
        """A worker in child processes: one for all its slots, or with `prefork` one for each."""
        from stepwell_worker.bus import sockets
        from stepwell_worker.bus.local import LocalBus
        from stepwell_worker.process.supervisor import Care, Crew, supervise

        def vouch(holder: str, is_alive: bool) -> None:
            with suppress(BusError):  # No lease lapses in an outage.
                bus.send("leases", codec.dumps(Request("", "", Vouch(holder, is_alive))))

        def ready(fields: JsonObject) -> None:
            _log_ready(fields)
            on_ready()
            self.shutdown.notify()

        broker = self._broker
        relay = None
        if isinstance(bus, LocalBus) and not isinstance(broker, str):
            relay = partial(sockets.relay, bus, broker)
        care = Care(vouch, relay)
        if self.options.reload:
            from stepwell.runtime.reload import Reloader

            project, count = self.options.project, self._processes
            reloader = Reloader(project, self.settings, work, count, self.shutdown, care, ready)
            return reloader.running()
        crew = Crew(lambda: work, self._processes, self.shutdown, care, ready)
        return supervise([crew], self.shutdown)

    def as_child(self, parent: "Parent", toolkit: "ProjectToolkit") -> AbstractContextManager[None]:
        from stepwell_worker.bus.sockets import ParentsBroker, ParentsBus

        if not parent.sockets:
            return self.threads(self.connect(), self.celery(), toolkit, parent)
        messages, tasks = parent.sockets
        return self.threads(
            ParentsBus(messages), self.celery(ParentsBroker(tasks)), toolkit, parent
        )

    @property
    def _slots(self) -> int:
        default = DEFAULT_PROCESSES if self.options.pool == "prefork" else DEFAULT_THREADS
        return self.options.concurrency or default

    @property
    def _processes(self) -> int:
        return self._slots if self.options.pool == "prefork" else 1


def _log_ready(fields: JsonObject) -> None:
    logging.getLogger("stepwell.worker").info("worker.ready", extra={"fields": fields})
