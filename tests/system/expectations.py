"""What must come of a scenario, worked out from its requests and the store's events alone."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.system.scenario import PRIORITIES

NEVER = float("inf")


@dataclass
class Expected:
    request: dict
    status: str = "completed"
    files: dict = field(default_factory=dict)
    results: list = field(default_factory=list)
    """The attempt at which each step succeeds."""


def predict(scenario, runs):
    """Where each run comes to rest. `runs` has the requests by run ID, in the order submitted."""
    tools, held_up, expected = {tool.name: tool for tool in scenario.tools}, set(), {}
    for run_id, request in runs.items():
        run = expected[run_id] = Expected(request)
        if request["threadId"] in held_up:
            run.status = "queued"
            continue
        for number, step in enumerate(request["script"], 1):
            tool, given = tools[step["toolName"]], step["arguments"]
            if tool.queue not in scenario.served:
                run.status = "running"
                held_up.add(request["threadId"] or run_id)
                break
            if given["fails"] > tool.retries:
                run.status = "failed"
                break
            run.results.append(len(given["waits"]) + given["fails"] + 1)
            run.files[given["path"]] = f"{run_id}:{number}".ljust(given["size"], ".")
    return expected


def observe(expected, events):
    """The same facts, as the events have them."""
    seen = {run_id: Expected(run.request, "queued") for run_id, run in expected.items()}
    for event in events:
        run, kind, payload = seen[event["runId"]], event["type"], event["payload"]
        if kind.startswith("run."):
            run.status = kind.removeprefix("run.").replace("started", "running")
        elif kind == "artifact.file.written":
            run.files[payload["path"]] = payload["content"]
        elif kind == "tool.result" and "result" in payload:
            run.results.append(payload["result"])
    return seen


def unfair_turns(scenario, runs, events):
    """Each time that a run went ahead of one that was waiting to start, and had the better claim.

    Every run starts on `default`, so its place there can be told from the events.
    """
    on_default = {tool.name for tool in scenario.tools if tool.queue == "default"}
    by_run = defaultdict(list)
    for event in events:
        by_run[event["runId"]].append(event)
    waits, free_from = {}, {}
    for run_id, request in runs.items():
        own, thread = by_run[run_id], request["threadId"] or run_id
        started = own[1]["position"] if own[1:] else NEVER
        rank = (PRIORITIES.index(request["priority"]), own[0]["position"])
        waits[run_id] = rank, max(own[0]["position"], free_from.get(thread, 0)), started
        has_ended = own[-1]["type"] in ("run.completed", "run.failed")
        free_from[thread] = own[-1]["position"] if has_ended else NEVER

    for run_id, (rank, _, started) in waits.items():
        turns = [(rank, started, started)] if started != NEVER else []
        for event, following in zip(by_run[run_id], by_run[run_id][1:], strict=False):
            if event["type"] == "tool.call":
                is_on_default = event["payload"]["toolName"] in on_default
            elif event["type"] == "step.retried" and is_on_default:
                at = event["position"]
                turns.append(((rank[0], at), at, following["position"]))
        for own_rank, before, after in turns:
            for other, (other_rank, ready, other_started) in waits.items():
                if other_rank < own_rank and ready < before and other_started > after:
                    yield f"{run_id} went ahead of {other} by position {after}"
