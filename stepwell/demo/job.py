"""Two runs of one thread, driven through the client of an embedded Stepwell."""

from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stepwell.client.clients import Client
from stepwell.client.submissions import tool_call
from stepwell.demo.display import Display
from stepwell.embedded import local
from stepwell_store.protocol.errors import Code, StepwellError

_THREAD = "sales"
_SOURCE = "in/sales.csv"
_REPORT = "reports/summary.md"
_SUMMARISE = tool_call("summarise", {"source": _SOURCE})
_CORRECT = tool_call("edit_file", {"path": _SOURCE, "old": "West,2040", "new": "West,204"})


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
        raise StepwellError(Code.CONFIG_INVALID, message) from None
    _run_in(keep)
    Display().note(f"The files are in {keep}. To serve them: stepwell serve --project {keep}")


def _run_in(project: Path) -> None:
    (project / "stepwell.toml").write_text('tools = ["stepwell.demo.tools"]\n', encoding="utf-8")
    with local(project) as client:
        workspace = client.threads.workspace(client.threads.create(_THREAD).id)
        _report_and_revise(client, Display())
        for file in workspace.list():
            target = project / file.path
            target.parent.mkdir(exist_ok=True)
            target.write_bytes(workspace.read(file.path).data)


def _report_and_revise(client: Client, display: Display) -> None:
    sales = files("stepwell.demo").joinpath("sales.csv").read_text(encoding="utf-8")
    upload = {"type": "artifact.write", "files": [{"path": _SOURCE, "content": sales}]}

    display.heading("Run 1: a CSV goes in, and a tool writes a report and a chart")
    first = _submit(client, display, [upload, _SUMMARISE])
    display.heading("Run 2: one figure had a zero too many, so correct it and report again")
    _submit(client, display, [_CORRECT, _SUMMARISE])

    now, then = client.threads.workspace(_THREAD), client.runs.workspace(first)
    display.heading("The thread's files now")
    display.files([now.read(file.path) for file in now.list()])
    display.heading("The same files as of run 1")
    display.files([then.read(file.path) for file in then.list()])
    display.heading(f"What changed in {_REPORT}")
    display.diff(now.diff(_REPORT, 1, 2))


def _submit(client: Client, display: Display, script: list[Any]) -> str:
    run = client.runs.create(script, thread_id=_THREAD)
    display.events(list(client.runs.events(run.id)))
    client.runs.get(run.id).result()
    return run.id
