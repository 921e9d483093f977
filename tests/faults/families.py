"""The promises of workflows, checked on a run and all below it from their events and the log."""

from collections import Counter, defaultdict

from tests.faults.errands import NOTES
from tests.faults.history import require

_ENDS = ("run.completed", "run.failed", "run.cancelled")
_GROUPS = 4
"""The steps that start children: the map of sections, each section's map, and the spawn."""


class Family:
    """The events may stop anywhere. The executions must have been read after them."""

    def __init__(self, errand, by_run, executions):
        self._errand = errand
        self._executions = executions
        self.runs = {}
        names = [errand.run_id]
        for name in names:
            self.runs[name] = by_run.get(name, [])
            names += [each["childId"] for each in _payloads(self.runs[name], "child.started")]

    def checks(self):
        return self._children, self._signals, self._calls, self._steps

    def check_ended(self):
        for name, events in self.runs.items():
            require(events and events[-1]["type"] in _ENDS, "every run ends", name)

    def _all(self, kind):
        return [payload for events in self.runs.values() for payload in _payloads(events, kind)]

    def _children(self):
        groups = {each["stepId"] for each in self._all("child.started")}
        require(len(groups) <= _GROUPS, "a child starts once", groups)
        for name, events in self.runs.items():
            require(len(_payloads(events, "run.started")) <= 1, "a child starts once", name)
        merged = Counter(each["childId"] for each in self._all("child.merged"))
        require(set(merged.values()) <= {1}, "a child merges once", merged)
        for name in merged:
            require(_payloads(self.runs[name], "run.completed"), "a failed child is dropped", name)

    def _signals(self):
        notes = [each["payload"] for each in self._all("signal.received") if each["name"] == "note"]
        require(len(notes) == len(set(notes)), "a signal is taken once", (self._errand, notes))
        labels = [(each["arguments"] or {}).get("label") for each in self._all("tool.call")]
        due = NOTES if "last" in labels else NOTES[: len(notes)]
        require(notes == due, "no signal is lost", (self._errand, notes))

    def _calls(self):
        for entry in self._executions:
            if entry["label"] == "held call":
                approved_at = self._errand.approved.get("held call", float("inf"))
                require(entry["time"] > approved_at, "a call executes only if approved", entry)

    def _steps(self):
        steps, attempts = defaultdict(set), defaultdict(list)
        for entry in self._executions:
            steps[entry["label"]].add(entry["step"])
            attempts[entry["step"]].append(entry["attempt"])
        for label, ids in steps.items():
            require(len(ids) == 1, "no settled step executed again", (label, ids))
        for step, numbers in attempts.items():
            require(len(numbers) == len(set(numbers)), "an attempt executes once", step)
        for events in self.runs.values():
            for step, last in _last_attempts(events).items():
                late = [number for number in attempts[step] if number > last]
                require(not late, "no settled step executed again", (step, late))


def _last_attempts(events):
    """By step: the attempt that settled it, or whose changes were held."""
    attempts, settled, last, failed_step = Counter(), set(), {}, None
    for sequence, event in enumerate(events, 1):
        kind, payload = event["type"], event["payload"]
        step = payload.get("stepId")
        require(event["sequence"] == sequence, "events in order", event)
        if sequence > 1 and (before := events[sequence - 2]["type"]) in _ENDS:
            require((before, kind) == ("run.failed", "run.resumed"), "an end is final", event)
        if kind == "step.retried":
            attempts[step] += 1
            require(payload["attempt"] == attempts[step], "an attempt ends once", event)
        elif kind == "run.failed":
            failed_step = payload["error"]["stepId"]
        elif kind == "run.resumed":
            attempts[failed_step] += 1
        elif kind == "approval.requested" and payload["toolName"] not in (None, "pay"):
            last.setdefault(step, attempts[step] + 1)
        elif kind in ("tool.result", "signal.received"):
            require(step not in settled, "one outcome", event)
            # An error that fails its run leaves the step open. The events may end between the two.
            following = events[sequence : sequence + 1]
            if "error" not in payload or (following and following[0]["type"] != "run.failed"):
                settled.add(step)
                last.setdefault(step, attempts[step] + 1)
    return last


def _payloads(events, kind):
    return [event["payload"] for event in events if event["type"] == kind]
