"""`client.threads`."""

import builtins
from collections.abc import Mapping
from typing import Any

from stepwell.client import exchanges
from stepwell.client.drivers import Blocking, Driver, RequestGroup, call, iterate
from stepwell.client.operations import Items, Operation
from stepwell.client.server import route
from stepwell.client.workspaces import ThreadWorkspace
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.resources import Message, Thread


class Threads(RequestGroup[Driver]):
    @call
    def create(
        self,
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        tenant: str | None = None,
    ) -> Operation[Thread]:
        """Start a thread. An `id` of your own that has been used raises `thread.exists`."""
        return self._create(id, {"metadata": metadata, "tenant": tenant})

    @call
    def fork(
        self,
        run_id: str,
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        tenant: str | None = None,
    ) -> Operation[Thread]:
        """Start a thread from the files, history and conversation as of an ended run.

        It belongs to the run's tenant. `tenant` gives one to the fork of a run that has none.
        """
        route("run", run_id)  # Without a run, this would quietly make an empty thread.
        return self._create(id, {"metadata": metadata, "forkFrom": run_id, "tenant": tenant})

    @call
    def delete(self, thread_id: str) -> Operation[None]:
        """Remove a thread with its runs, events and files, for good. Its forks stay whole."""
        return exchanges.delete(self._server, route("thread", thread_id), Code.THREAD_NOT_FOUND)

    @call
    def get(self, thread_id: str) -> Operation[Thread]:
        """One thread."""
        sent = yield from exchanges.get(self._server, route("thread", thread_id))
        return Thread.from_json(sent)

    @iterate
    def list(
        self, *, metadata: Mapping[str, Any] | None = None, tenant: str | None = None
    ) -> Items[Thread]:
        """The threads that have every entry of `metadata`, and any `tenant`, newest first."""
        query = exchanges.metadata_filter(metadata) | {"tenant": tenant}
        return exchanges.pages(self._server, "/v1/threads", query, "threads", Thread.from_json)

    @call
    def messages(self, thread_id: str) -> Operation[builtins.list[Message]]:
        """The conversation of the thread's model runs, oldest first."""
        path = f"{route('thread', thread_id)}/messages"
        return exchanges.all_pages(self._server, path, {}, "messages", Message.from_json)

    def workspace(self, thread_id: str) -> ThreadWorkspace[Driver]:
        """The thread's present files."""
        return ThreadWorkspace(self._driver, thread_id)

    def _create(self, thread_id: str | None, request: JsonObject) -> Operation[Thread]:
        """The ID is chosen here, so that a repeat finds the thread instead of making another."""
        server, name = self._server, clock.new_id("thread") if thread_id is None else thread_id

        def created(refusal: StepwellError) -> Operation[Json]:
            thread = yield from exchanges.get(server, route("thread", name))
            if (thread["metadata"] or {}) != codec.loads(codec.dumps(request["metadata"] or {})):
                raise refusal
            if request["tenant"] not in (None, thread.get("tenant")):
                raise refusal
            query = {"threadId": name, "limit": 1, "content": False}
            first = (yield from exchanges.get(server, "/v1/events", query))["events"]
            origin = first[0]["payload"].get("forkFrom") if first else None
            if origin != request.get("forkFrom"):
                raise refusal
            return thread

        given = {key: value for key, value in request.items() if value is not None}
        body, repeat = given | {"id": name}, (Code.THREAD_EXISTS, created)
        sent = yield from exchanges.mutate(server, "POST", "/v1/threads", body, repeat)
        return Thread.from_json(sent)


def ensure_thread(threads: Threads[Blocking], thread_id: str, tenant: str | None = None) -> None:
    """Given a `tenant`, this refuses a thread that is not theirs."""
    owner = _found_or_created(threads, thread_id, tenant).tenant
    if tenant not in (None, owner):
        has = f"belongs to the tenant {quoted(owner)}" if owner else "has no tenant"
        message = (
            f"The thread {quoted(thread_id)} {has}. Use another thread for {quoted(tenant or '')}."
        )
        raise StepwellError(Code.REQUEST_INVALID, message)


def _found_or_created(threads: Threads[Blocking], thread_id: str, tenant: str | None) -> Thread:
    try:
        return threads.get(thread_id)
    except StepwellError as missing:
        if missing.code != Code.THREAD_NOT_FOUND:
            raise
        try:
            return threads.create(thread_id, tenant=tenant)
        except StepwellError as error:
            if error.code != Code.THREAD_EXISTS:
                raise
            try:  # Either someone else has just made it, or it was deleted and its ID is spent.
                return threads.get(thread_id)
            except StepwellError:
                raise error from None
