import asyncio
import io
import json
import subprocess

from mcp import Client, StdioServerParameters

from stepwell_worker.tools.registry import Registry
from tests.support.shell import COMMAND


def test_the_official_client_edits_a_thread(sh, client, name):
    arguments = [*COMMAND[1:], "mcp", "--thread", name]
    server = StdioServerParameters(command=COMMAND[0], args=arguments, env=sh.env, cwd=sh.folder)

    async def converse():
        async with Client(server) as mcp:
            offered = (await mcp.list_tools()).tools
            assert [(t.name, t.description, t.input_schema) for t in offered] == [
                (t.name, t.description, t.schema)
                for t in Registry((), "read-write", ["delete_file"]).offered
            ]
            hints = {tool.name: tool.annotations for tool in offered}
            reading = {"list_files", "read_file"}
            assert {name for name in hints if hints[name].read_only_hint} == reading
            assert {name for name in hints if hints[name].destructive_hint is False} == reading
            assert {each.open_world_hint for each in hints.values()} == {False}
            await mcp.call_tool("write_file", {"path": "a.md", "content": "Friday\n"})
            await mcp.call_tool("edit_file", {"path": "a.md", "old": "Fri", "new": "Mon"})
            read = await mcp.call_tool("read_file", {"path": "a.md"})
            assert not read.is_error
            assert "Monday" in read.content[0].text
            files.upload("long.log", io.BytesIO(b"a line\n" * 400_000))
            page = (await mcp.call_tool("read_file", {"path": "long.log"})).content[0].text
            assert "a line" in page
            assert len(page) < 2**20
            for tool, given, code in [
                ("edit_file", {"path": "a.md", "old": "Sun", "new": ""}, "edit.no_match"),
                ("need", {"file": "."}, "tool.not_found"),
                ("write_file", {"path": "contracts/a", "content": ""}, "approval.pending"),
                ("read_file", {"path": "a.md"}, "thread.busy"),
            ]:
                refused = await mcp.call_tool(tool, given)
                assert refused.is_error
                assert refused.structured_content["error"]["code"] == code

    files = client.threads.workspace(name)
    asyncio.run(converse())
    assert [files.read("a.md", v.version).text for v in files.versions("a.md")] == [
        "Friday\n",
        "Monday\n",
    ]


def test_with_no_server_stdout_is_the_protocols_and_other_commands_share_the_project(alone):
    (alone.folder / "stepwell.toml").write_text('[artifacts]\naccess = "read-only"')
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "mcp", "--thread=t"]
    with subprocess.Popen(command, cwd=alone.folder, env=alone.env, text=True, **pipes) as server:

        def send(method, **more):
            print(json.dumps({"jsonrpc": "2.0", "method": method} | more), file=server.stdin)
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"] if "id" in more else None

        hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
        send("initialize", id=1, params=hello | {"clientInfo": {"name": "test", "version": "1"}})
        send("notifications/initialized")
        names = [tool["name"] for tool in send("tools/list", id=2)["tools"]]
        assert names == ["list_files", "read_file"]
        assert alone.json("run", "--tool=need", '--args={"file": "."}')["output"] == "found"
        rest, remarks = server.communicate()
    assert (server.returncode, rest, remarks.split()) == (0, "", ["importing", "working"])
