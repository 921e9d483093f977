"""Two runs of one thread, driven through the HTTP API of an embedded Stepwell."""

from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from stepwell.demo.display import Display
from stepwell.embedded import Embedded
from stepwell.options import Options
from stepwell_store.errors import StepwellError

_SOURCE = "in/sales.csv"
_REPORT = "reports/summary.md"
_SUMMARISE = {"type": "tool.call", "toolName": "summarise", "arguments": {"source": _SOURCE}}
_CORRECT = {
    "type": "tool.call",
    "toolName": "edit_file",
    "arguments": {"path": _SOURCE, "old": "West,2040", "new": "West,204"},
}


def run(keep: Path | None = None) -> None:
    """Run the example in a temporary project, or in the new folder `keep`, which then stays."""
    if keep is None:
        with TemporaryDirectory(prefix="stepwell-demo-") as folder:
            _run_in(Path(folder))
        return
    try:
        keep.mkdir(parents=True)
    except OSError as error:
        message = f"--keep: {keep} cannot be made ({error.strerror}). Name a new folder."
        raise StepwellError("config.invalid", message) from None
    _run_in(keep)
    Display().note(f"The files are in {keep}. To serve them: stepwell serve --project {keep}")


def _run_in(project: Path) -> None:
    (project / "stepwell.toml").write_text('tools = ["stepwell.demo.tools"]\n', encoding="utf-8")
    with Embedded(Options(project=project)) as stepwell, stepwell.http() as http:
        workspace = _report_and_revise(http, Display())
        for file in _answer(http.get(workspace))["files"]:
            export = http.get(f"{workspace}/exports", params={"path": file["path"]})
            target = project / file["path"]
            target.parent.mkdir(exist_ok=True)
            target.write_bytes(export.raise_for_status().content)


def _report_and_revise(http: httpx.Client, display: Display) -> str:
    thread = _answer(http.post("/v1/threads", json={"id": "sales"}))["id"]
    workspace = f"/v1/threads/{thread}/workspace"
    sales = files("stepwell.demo").joinpath("sales.csv").read_text(encoding="utf-8")
    upload = {"type": "artifact.write", "files": [{"path": _SOURCE, "content": sales}]}

    display.heading("Run 1: a CSV goes in, and a tool writes a report and a chart")
    first = _submit(http, display, thread, [upload, _SUMMARISE])
    display.heading("Run 2: one figure had a zero too many, so correct it and report again")
    _submit(http, display, thread, [_CORRECT, _SUMMARISE])

    display.heading("The thread's files now")
    display.files(_answer(http.get(workspace))["files"])
    display.heading("The same files as of run 1")
    display.files(_answer(http.get(f"/v1/runs/{first}/workspace"))["files"])
    display.heading(f"What changed in {_REPORT}")
    versions = {"path": _REPORT, "fromVersion": "1", "toVersion": "2"}
    display.diff(_answer(http.get(f"{workspace}/diffs", params=versions))["diff"])
    return workspace


def _submit(http: httpx.Client, display: Display, thread: str, script: list[Any]) -> str:
    run = _answer(http.post("/v1/runs", json={"threadId": thread, "script": script}))
    while run["endedAt"] is None:
        run = _answer(http.get(f"/v1/runs/{run['runId']}?wait=2"))
    display.events(_answer(http.get(f"/v1/runs/{run['runId']}/events")))
    if run["error"]:
        raise StepwellError(run["error"]["code"], run["error"]["message"])
    return str(run["runId"])


def _answer(response: httpx.Response) -> Any:
    body = response.json()
    if response.is_error:
        raise StepwellError(body["error"]["code"], body["error"]["message"])
    return body
