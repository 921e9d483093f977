"""A thread's file tools as an MCP server. Each call is a run, so each edit is a version."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from importlib.metadata import version
from typing import Any, TextIO, TypeAlias

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from stepwell.client.clients import Client
from stepwell.client.submissions import one_step_for_model, tool_call
from stepwell.client.threads import ensure_thread
from stepwell.runtime.discovery import Connection
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_worker.tools.builtin.file_tools import BUILT_IN, EXTRA

_Connect: TypeAlias = Callable[[], AbstractContextManager[Connection]]

_READ_ONLY = {tool.name for tool in BUILT_IN["read-only"] + EXTRA["read-only"]}


class _Tools:
    """Calls the thread's file tools, through whichever server the project has now."""

    def __init__(self, connect: _Connect, thread: str, tenant: str | None) -> None:
        self._connect, self._thread, self._tenant = connect, thread, tenant
        self._lock, self._stack = threading.Lock(), ExitStack()
        self._connection: Connection | None = None
        self.close = self._stack.close

    def client(self) -> Client:
        """An MCP client outlasts servers, so the project is found again when one has stopped."""
        with self._lock:
            if self._connection is None or self._connection.server_has_stopped():
                self._stack.close()
                self._connection = None
                connection = self._stack.enter_context(self._connect())
                ensure_thread(connection.client.threads, self._thread, self._tenant)
                self._connection = connection
            return self._connection.client

    def offered(self) -> list[JsonObject]:
        return self.client().file_tools()

    def call(self, name: str, arguments: JsonObject) -> types.CallToolResult:
        try:
            return _result(self._run(name, arguments), is_error=False)
        except StepwellError as error:
            return _result({"error": {"code": error.code, "message": error.message}}, is_error=True)

    def _run(self, name: str, arguments: JsonObject) -> Json:
        names = [tool["name"] for tool in self.offered()]
        if name not in names:  # A step could call any of the project's own tools.
            offer = ", ".join(names) or "none"
            message = f"There is no tool {quoted(name)}. This project offers: {offer}."
            raise StepwellError(Code.TOOL_NOT_FOUND, message)
        driver, step = self.client()._driver, tool_call(name, arguments)
        return driver.run(one_step_for_model(driver.server, self._thread, step)).result()


def serve(connect: _Connect, thread_id: str, tenant: str | None, wire: TextIO) -> None:
    """Answer on `wire` until stdin closes."""
    with closing(_Tools(connect, thread_id, tenant)) as tools:
        tools.client()
        anyio.run(_serve, tools, wire)


async def _serve(tools: _Tools, wire: TextIO) -> None:
    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        offered = await anyio.to_thread.run_sync(tools.offered, abandon_on_cancel=True)
        return types.ListToolsResult(tools=[_described(each) for each in offered])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        return await anyio.to_thread.run_sync(
            tools.call, call.name, call.arguments or {}, abandon_on_cancel=True
        )

    server: Server[Any] = Server(
        "stepwell", version=version("stepwell"), on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server(stdout=anyio.wrap_file(wire)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _described(tool: JsonObject) -> types.Tool:
    """Without hints, a client must assume that a tool destroys data and reaches outside."""
    only_reads = tool["name"] in _READ_ONLY
    hints = types.ToolAnnotations(
        read_only_hint=only_reads,
        destructive_hint=not only_reads,  # MCP's word for any change that does more than add.
        idempotent_hint=only_reads,
        open_world_hint=False,
    )
    return types.Tool.model_validate(tool | {"annotations": hints})


def _result(value: Json, is_error: bool) -> types.CallToolResult:
    text = codec.dumps(value).decode()
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)],
        structured_content=codec.loads(text),
        is_error=is_error,
    )
