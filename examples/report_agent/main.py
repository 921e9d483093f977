"""An agent writes a report, and revises it in a second turn.

Set OPENAI_API_KEY, or change [model] in stepwell.toml, and run: python main.py
"""

import sys
from pathlib import Path

import stepwell

SALES = "region,units\nNorth,120\nSouth,95\nNorth,80\n"
MESSAGES = (
    "Write report.md on the sales in sales.csv.",
    "Change the report's title so that it names the best region.",
)

with stepwell.local(Path(__file__).parent) as client:
    thread = client.threads.create()
    workspace = client.threads.workspace(thread.id)
    workspace.write("sales.csv", SALES)

    for message in MESSAGES:
        print(f"> {message}")
        run = client.runs.create(message=message, thread_id=thread.id)
        for event in client.runs.events(run.id):
            if event.type == "tool.call":
                print(f"  {event.payload['toolName']}")
        run = client.runs.get(run.id)
        if run.error:
            sys.exit(f"{run.error.code}: {run.error.message}")
        print(run.output)

    print(workspace.diff("report.md", 1, workspace.read("report.md").version))
