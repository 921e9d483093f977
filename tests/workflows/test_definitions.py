"""Mistakes in a workflow's code, as start-up and a type checker report them."""

import subprocess
import sys
from pathlib import Path

import pytest

import stepwell

ROOT = Path(__file__).parents[2]
HEAD = "import threading\nfrom stepwell import Workflow, tool, workflow\n"
FLOW = "@workflow(name='twin')\nasync def {}(wf: Workflow): ...\n"
MISTAKES = {
    "def": ("@workflow\ndef twin(wf: Workflow): ...", "must be an `async def`", [3]),
    "hint": ("@workflow\nasync def twin(wf: Workflow, t: threading.Thread): ...", "'t'", [3]),
    "unknown hint": ("@workflow\nasync def twin(wf: Workflow, t: 'Nothing'): ...", "Nothing", [3]),
    "two workflows": (FLOW.format("a") + FLOW.format("b"), "duplicate", [3, 5]),
    "after a tool": ("@tool\ndef twin(): ...\n" + FLOW.format("a"), "duplicate", [3, 5]),
    "before a tool": (FLOW.format("a") + "@tool\ndef twin(): ...\n", "duplicate", [3, 5]),
    "both at once": ("@tool\n@workflow\nasync def twin(wf): ...", "already declared", [3]),
}


def assert_named(text, words, lines):
    assert "'twin'" in text and words in text
    for line in lines:
        assert f"tools.py, line {line}" in text


@pytest.mark.parametrize(("source", "words", "lines"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_stops_start_up_with_its_file_and_line(tmp_path, source, words, lines):
    (tmp_path / "tools.py").write_text(HEAD + source)
    with pytest.raises(stepwell.StepwellError) as raised:
        stepwell.local(tmp_path).close()
    assert_named(raised.value.message, words, lines)


@pytest.mark.parametrize("mistake", ["def", "after a tool"])
def test_it_stops_a_server_with_no_traceback(deploy, mistake):
    source, words, lines = MISTAKES[mistake]
    process = deploy(files={"tools.py": HEAD + source}).launch("serve")
    assert process.wait() > 0 and "Traceback" not in process.log
    assert_named(process.log, words, lines)


def test_a_workflow_is_no_tool(tmp_path):
    (tmp_path / "tools.py").write_text(HEAD + FLOW.format("a"))
    with stepwell.local(tmp_path) as client:
        run = client.runs.create([{"type": "tool.call", "toolName": "twin"}])
        with pytest.raises(stepwell.StepwellError, match=r"tool\.not_found.*That is a workflow"):
            client.runs.wait(run.id).result()


TYPED = """
from typing import assert_type

from stepwell_worker.plans.workflow.api import Workflow
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import tool
from stepwell_worker.tools.workflows import workflow

@tool(retries=1)
def count(ctx: Context, path: str) -> int: return 0
@tool
async def fetch(url: str) -> bytes: return b""

@workflow
async def flow(wf: Workflow) -> str:
    assert_type(await wf.call(count, path="a"), int)
    assert_type(await wf.call(fetch, "a"), bytes)
    assert_type(await wf.step("a", lambda: 0.5), float)
    assert_type(await wf.map(fetch, [{"url": "a"}]), list[bytes])
    assert_type(await (await wf.spawn(flow)).result(), str)
    await wf.call(count, path=1)  # wrong
    await wf.call(count)  # wrong
    await wf.call(fetch, uri="a")  # wrong
    return await wf.call(count, path="a")  # wrong
"""


def test_a_type_checker_sees_the_arguments_and_result_of_a_call(tmp_path):
    """It follows only the imports that these signatures need, as the rest takes long."""
    (tmp_path / "typed.py").write_text(TYPED)
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT / 'worker'}\nfollow_imports = skip"
    )
    modules = ["typed", *(line.split()[1] for line in TYPED.splitlines() if "stepwell" in line)]
    modules.append("stepwell_worker.plans.workflow.awaits")  # It decorates the methods.
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--cache-dir=/dev/null"]
    command += [part for module in modules for part in ("-m", module)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    errors = [line.split(":") for line in done.stdout.splitlines() if ": error:" in line]
    wrong = {n for n, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(n) for file, n, *_ in errors if file == "typed.py"} == wrong, done
