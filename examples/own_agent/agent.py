"""A pydantic-ai agent of your own, which goes on after a crash.

    pip install "stepwell[openai]"
    MODEL=openai:NAME python agent.py "Write a launch plan in plan.md, from brief.txt"

It can import the files of the folder `sources`. Kill it at any moment, and start it again with no
request: it goes on from its last step, and pays for no recorded reply again. The thread keeps the
files, and every version of them.
"""

import os
import sys
from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry

import stepwell
from stepwell.pydantic_ai import StepwellDurability, toolset

THREAD = "notes"


class Report(BaseModel):
    summary: str
    paths: list[str]


writer = Agent(
    os.environ.get("MODEL") or sys.exit(__doc__),
    name="writer",
    instructions="Keep your work in files, and report which you wrote.",
    output_type=Report,
    toolsets=[toolset()],
    capabilities=[StepwellDurability()],
)


@writer.tool_plain
def import_source(name: str) -> str:
    """Copy one of the user's files into the workspace."""
    sources = {path.name: path for path in Path("sources").glob("*")}
    if name not in sources:
        raise ModelRetry(f"There are only these: {sorted(sources)}")
    stepwell.current_context().artifacts.write(f"sources/{name}", sources[name].read_bytes())
    return f"It is now at sources/{name}."


@stepwell.workflow
async def write(wf: stepwell.Workflow, request: str) -> Report:
    return (await writer.run(request)).output


def main(request: str) -> None:
    with stepwell.local(tools=[write]) as client:
        if all(thread.id != THREAD for thread in client.threads.list()):
            client.threads.create(THREAD)
        if request:
            client.runs.create(workflow=write, arguments={"request": request}, thread_id=THREAD)
        latest = next(iter(client.runs.list(thread_id=THREAD)), None) or sys.exit(__doc__)
        report = Report(**client.runs.wait(latest.id).result())
        print(report.summary, *report.paths, sep="\n")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
