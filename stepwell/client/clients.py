"""The two clients."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any, Self

from stepwell.client import exchanges, messages, submissions, targets
from stepwell.client.approvals import Approvals
from stepwell.client.drivers import Asyncio, Blocking, Driver, RequestGroup, call
from stepwell.client.events import Events
from stepwell.client.messages import Attachments, OutputSchema
from stepwell.client.operations import Operation
from stepwell.client.runs import Runs
from stepwell.client.schedules import Schedules
from stepwell.client.server import Server
from stepwell.client.targets import Target
from stepwell.client.tenants import Tenants
from stepwell.client.threads import Threads
from stepwell.client.uploads import Uploads
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.resources import Access, ModelUsage, Priority, Pruned

DEFAULT_URL = "http://127.0.0.1:8787"
TIMEOUT = 30
RETRIES = 6


class _BaseClient(RequestGroup[Driver]):
    _driver_type: Callable[[Server], Driver]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        token: str | None = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        self._open(Server(url, default_token() if token is None else token, timeout, retries))

    @classmethod
    def _of(cls, server: Server) -> Self:
        client = cls.__new__(cls)
        client._open(server)
        return client

    def _open(self, server: Server) -> None:
        driver = self._driver_type(server)
        super().__init__(driver)
        self.runs: Runs[Driver] = Runs(driver)
        self.threads: Threads[Driver] = Threads(driver)
        self.events: Events[Driver] = Events(driver)
        self.approvals: Approvals[Driver] = Approvals(driver)
        self.uploads: Uploads[Driver] = Uploads(driver)
        self.schedules: Schedules[Driver] = Schedules(driver)
        self.tenants: Tenants[Driver] = Tenants(driver)

    @property
    def url(self) -> str | None:
        """The server's address, and its viewer's. None for a `local()` that has no port."""
        return None if self._server.socket_path else self._server.url

    @call
    def run(
        self,
        target: Target,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | timedelta | None = None,
        thread_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        priority: Priority | None = None,
        idempotency_key: str | None = None,
        tenant: str | None = None,
        timeout_seconds: float | timedelta | None = None,
    ) -> Operation[Any]:
        """Run a tool or a workflow, and give its result or raise its error.

        Given the function and not its name, the result is of the function's return type. Past
        `timeout` this raises `client.timeout`, and the run goes on. Past `timeout_seconds` the run
        itself fails, with `run.timed_out`.
        """
        request = targets.request(target, arguments) | {"idempotency_key": idempotency_key}
        request |= {"thread_id": thread_id, "metadata": metadata, "priority": priority}
        request |= {"tenant": tenant, "timeout_seconds": timeout_seconds}
        ended = yield from submissions.submit_and_wait(self._server, request, timeout)
        return targets.typed(target, ended.result())

    @call
    def ask(
        self,
        message: str,
        *,
        output_schema: OutputSchema | None = None,
        attachments: Attachments | None = None,
        model: str | None = None,
        instructions: str | None = None,
        tools: Sequence[Target] | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        timeout: float | timedelta | None = None,
        thread_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        priority: Priority | None = None,
        idempotency_key: str | None = None,
        tenant: str | None = None,
        timeout_seconds: float | timedelta | None = None,
    ) -> Operation[Any]:
        """Run a message, and give the model's answer or raise the run's error.

        Given a type as `output_schema`, the answer is of that type. Timeouts are as for `run`.
        """
        request: dict[str, Any] = {"message": message, "model": model, "tools": tools}
        request |= {"output_schema": output_schema, "attachments": attachments}
        request |= {"instructions": instructions, "max_turns": max_turns, "max_tokens": max_tokens}
        request |= {"thread_id": thread_id, "metadata": metadata, "priority": priority}
        request |= {"tenant": tenant, "timeout_seconds": timeout_seconds}
        request |= {"idempotency_key": idempotency_key}
        ended = yield from submissions.submit_and_wait(self._server, request, timeout)
        return messages.typed(output_schema, ended.result(), ended.id)

    @call
    def usage(
        self, *, since: date | None = None, until: date | None = None, tenant: str | None = None
    ) -> Operation[list[ModelUsage]]:
        """Requests and tokens by tenant and model. A naive time is local time."""
        query = {"since": exchanges.instant(since), "until": exchanges.instant(until)}
        sent = yield from exchanges.get(self._server, "/v1/usage", query | {"tenant": tenant})
        return [ModelUsage.from_json(each) for each in sent["usage"]]

    @call
    def prune(self, older_than: float | timedelta, *, dry_run: bool = False) -> Operation[Pruned]:
        """Delete the threads, and the runs without one, that have been idle so many seconds."""
        body = {"olderThan": exchanges.seconds(older_than), "dryRun": dry_run}
        # Once only, unless it is dry: a repeat would count from a later moment, and so delete more.
        server = self._server if dry_run else replace(self._server, retries=0)
        return Pruned.from_json((yield from exchanges.mutate(server, "POST", "/v1/prune", body)))

    @call
    def file_tools(self) -> Operation[list[JsonObject]]:
        """The `name`, `description` and `inputSchema` of each file tool that the project offers."""
        return list((yield from exchanges.get(self._server, "/v1/file-tools"))["tools"])

    @call
    def access(self) -> Operation[Access]:
        """What this client's token allows."""
        return Access.from_json((yield from exchanges.get(self._server, "/v1/access")))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._server.label!r})"


class Client(_BaseClient[Blocking]):
    """A client of the Stepwell at `url`. Threads may share one.

    `token` defaults to `STEPWELL_TOKEN`. A try fails after `timeout` seconds of silence, and a
    request is repeated up to `retries` times after a broken connection or a 502, 503 or 504.
    """

    _driver_type = Blocking

    def as_async(self) -> "AsyncClient":
        """A new AsyncClient of the same Stepwell, to be closed by itself."""
        return AsyncClient._of(self._server)

    def close(self) -> None:
        self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient[Asyncio]):
    """`Client` for asyncio: await its methods, and use `async for` on its iterators."""

    _driver_type = Asyncio

    async def close(self) -> None:
        await self._driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def default_token() -> str | None:
    return os.environ.get("STEPWELL_TOKEN")
