"""Queue a thousand runs, and read their results with a Redis consumer group.

In this folder, with a Redis running:

    export STEPWELL_BROKER=redis://localhost:6379/0
    stepwell serve &
    python main.py
"""

import json
import os
from contextlib import suppress

import redis

from stepwell import Client

STREAM = f"{os.environ.get('STEPWELL_NAMESPACE', 'stepwell')}:events"
GROUP = "billing"
ENDINGS = ["run.completed", "run.failed", "run.cancelled"]


def endings(client, broker):
    """`(run ID, payload, source)` as runs end. After a crash, some come a second time."""
    with suppress(redis.ResponseError):  # The group exists already.
        broker.xgroup_create(STREAM, GROUP, id="0", mkstream=True)
    handled = int(broker.get(f"{STREAM}:{GROUP}:handled") or 0)
    while True:
        for _, entries in broker.xreadgroup(GROUP, "me", {STREAM: ">"}, count=500, block=1000):
            for _, fields in entries:
                event, previous = json.loads(fields[b"event"]), int(fields[b"previous"])
                if previous != handled:  # Trimmed away before we came to read them.
                    for missed in client.events.list(after=handled, types=ENDINGS):
                        if missed.position > previous:
                            break
                        yield missed.run_id, missed.payload, "feed"
                if event["type"] in ENDINGS:
                    yield event["runId"], event["payload"], "stream"
                handled = event["position"]
            broker.set(f"{STREAM}:{GROUP}:handled", handled)
            broker.xack(STREAM, GROUP, *(entry_id for entry_id, _ in entries))


def main():
    broker = redis.Redis.from_url(os.environ["STEPWELL_BROKER"], protocol=2)
    with Client(os.environ.get("STEPWELL_URL", "http://127.0.0.1:8787")) as client:
        calls = [{"customer": n, "hours": 1 + n % 10} for n in range(1000)]
        runs = client.runs.create_batch(
            {"script": [{"type": "tool.call", "toolName": "invoice", "arguments": arguments}]}
            for arguments in calls
        )
        client.runs.wait(runs[499].id)  # The consumer starts late.

        waiting, total, sources = {run.id for run in runs}, 0, set()
        for run_id, payload, source in endings(client, broker):
            if run_id in waiting:
                waiting.remove(run_id)
                total += payload.get("output", 0)
                sources.add(source)
            if not waiting:
                break
        print(
            f"{len(runs)} invoices, {total} EUR, read from the {' and the '.join(sorted(sources))}"
        )


if __name__ == "__main__":
    main()
