import re
import subprocess
import sys
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import stepwell
from stepwell_worker.tools.builtin.file_tools import BUILT_IN
from tests.support.process import clean_environment

ROOT = Path(__file__).parents[2]


def test_an_agent_with_a_workspaces_tools_corrects_its_mistake(tmp_path):
    offered, edit = {}, {"path": "plan.md", "old": "Friday", "new": "Monday"}

    def model(messages, info):
        offered.update({tool.name: tool for tool in info.function_tools})
        match messages[-1].parts[-1].content:
            case "write":
                part = ToolCallPart("write_file", {"path": "plan.md", "content": "Friday Friday\n"})
            case "revise":
                part = ToolCallPart("edit_file", edit)
            case {"error": {"code": "edit.ambiguous"}}:
                part = ToolCallPart("edit_file", edit | {"replaceAll": True})
            case result:
                part = TextPart(f"Version {result['version']}.")
        return ModelResponse(parts=[part])

    with stepwell.local(tmp_path, db=tmp_path / "store.db") as client:
        files = client.threads.workspace(client.threads.create().id)
        agent = Agent(FunctionModel(model), tools=files.tools())
        agent.run_sync("write")
        assert agent.run_sync("revise").output == "Version 2."
        assert files.diff("plan.md", 1, 2).endswith("-Friday Friday\n+Monday Monday\n")

    for tool in BUILT_IN["read-write"]:
        schema = offered[tool.name].parameters_json_schema
        assert offered[tool.name].description == tool.description
        assert schema.get("required", []) == tool.schema.get("required", [])
        assert {name: each["description"] for name, each in schema["properties"].items()} == {
            name: each["description"] for name, each in tool.schema["properties"].items()
        }


def test_the_client_page_prints_what_it_shows(server, tmp_path):
    page = (ROOT / "docs/client.md").read_text()
    code, shown = (
        "".join(re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("python", "text")
    )
    command = [sys.executable, "-c", code.replace("http://127.0.0.1:8787", server.url)]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert (done.stderr, done.stdout) == ("", shown)
