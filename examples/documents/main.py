"""Runs the workflow in tools.py on the documents in inbox/, and asks you to approve its report.

No model and no server is needed. Run: python main.py
"""

from pathlib import Path

import stepwell

HERE = Path(__file__).parent

with stepwell.local(HERE) as client:
    thread = client.threads.create()
    files = client.threads.workspace(thread.id)
    for document in sorted(HERE.glob("inbox/*.md")):
        files.write(f"inbox/{document.name}", document.read_bytes())

    run = client.runs.create(workflow="report", thread_id=thread.id)
    for event in client.runs.events(run.id):
        if event.type == "approval.requested":
            approval_id = event.payload["approvalId"]
            print(client.approvals.patch(approval_id))
            if input("Publish this? [y/n] ").strip().lower() in ("y", "yes"):
                client.approvals.approve(approval_id)
            else:
                client.approvals.reject(approval_id, "It needs more work.")

    print(client.runs.wait(run.id).result())
    print(*(file.path for file in files.list()), sep="\n")
