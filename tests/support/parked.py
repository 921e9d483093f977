"""Putting runs of the sample workflows into their waits."""

from pathlib import Path
from types import SimpleNamespace

import stepwell
from stepwell_store.admin.backup import back_up
from tests.support import sample_workflows as flows
from tests.support.deployment import SAMPLE_TOOLS
from tests.support.steps import call
from tests.support.waiting import wait_for

WORKFLOWS = Path(flows.__file__).read_text()
FILES = {"tools.py": SAMPLE_TOOLS.read_text() + WORKFLOWS}
TOOLS = flows.pay, flows.revise, flows.postpone, flows.listen, flows.question, flows.hibernate
TOOLS += (flows.family,)
HELD_TEXT = "held " * 100


def waits(client, run_id, kind):
    def found():
        waiting = client.runs.get(run_id).waiting_for
        return waiting if waiting and waiting["type"] == kind else None

    return wait_for(found, f"the run to wait for {kind}")


def family(client, thread_id=None, **arguments):
    """A workflow whose first child holds a change, as the IDs of `run`, `child` and `approval`."""
    run = client.runs.create(workflow="family", arguments=arguments, thread_id=thread_id)
    waits(client, run.id, "children")
    child = list(client.runs.list(parent_id=run.id))[-1].id
    approval = waits(client, child, "approval")["approvalId"]
    return SimpleNamespace(thread=thread_id, run=run.id, child=child, approval=approval)


def one_of_each(client):
    """A run in each type of wait, and a signal that is kept. Gives a `family`, with more IDs."""
    made = family(client, client.threads.create().id, text=HELD_TEXT, count=2)
    client.runs.signal(made.run, "go", "kept " * 100)
    made.behind = client.runs.create([call("list_files")], thread_id=made.thread).id
    made.signal = client.runs.create(workflow="listen").id
    made.sleep = client.runs.create(workflow="hibernate").id
    made.retry = client.runs.create([call("postpone")]).id
    for kind in "signal", "sleep", "retry":
        waits(client, getattr(made, kind), kind)
    return made


def stored(folder):
    """`one_of_each`, and as `path` a backup that was taken while they waited."""
    with stepwell.local(folder, db=folder / "live.db", tools=TOOLS) as client:
        made = one_of_each(client)
        made.path = folder / "waiting.db"
        back_up(folder / "live.db", made.path)
    return made
