"""A coding agent's bad turn is undone, and another approach is tried in a fork.

The turns are scripts, so no model is needed. Install pytest, and run: python main.py
"""

import sys
from pathlib import Path

import stepwell

CODE = "def mean(values):\n    return sum(values) / len(values)\n"
TEST = "from stats import mean\n\n\ndef test_mean():\n    assert mean([1, 2]) == 1.5\n"


def turn(client: stepwell.Client, thread_id: str, label: str, *edits: tuple[str, str]) -> str:
    """Edit stats.py, run the tests, and give the run's ID."""
    calls = [("edit_file", {"path": "stats.py", "old": old, "new": new}) for old, new in edits]
    script = [
        {"type": "tool.call", "toolName": name, "arguments": arguments}
        for name, arguments in [*calls, ("run_tests", {})]
    ]
    run = client.runs.wait(client.runs.create(script, thread_id=thread_id).id)
    if run.error:
        sys.exit(f"{run.error.code}: {run.error.message}")
    print(f"{label}: the tests {'pass' if run.output['passed'] else 'fail'}")
    return run.id


with stepwell.local(Path(__file__).parent) as client:
    thread = client.threads.create()
    workspace = client.threads.workspace(thread.id)
    workspace.write("stats.py", CODE)
    workspace.write("test_stats.py", TEST)
    good = turn(client, thread.id, "At first")

    bad = turn(client, thread.id, "With floor division", (" / ", " // "))
    for change in client.runs.workspace(bad).changes():
        print(f"  {change.status} {change.path}")

    workspace.restore(before_run_id=bad)
    turn(client, thread.id, "After the undo")

    fork = client.threads.fork(good)
    turn(client, fork.id, "In the fork", ("sum(values)", "sum(values, 0.0)"))
    for name, thread_id in (("thread", thread.id), ("fork", fork.id)):
        code = client.threads.workspace(thread_id).read("stats.py").text
        print(f"The {name} has: {code.splitlines()[1].strip()}")
