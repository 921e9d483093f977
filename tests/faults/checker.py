"""The promises, checked from the public API, the Redis Stream and the tools' log alone."""

import contextlib
import time
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise

from tests.faults.families import Family
from tests.faults.history import History, Violation, require
from tests.faults.shelf import is_deletable
from tests.support.api import ENDED, body, pick
from tests.support.consumers import feed, redis_events
from tests.support.steps import sha256
from tests.support.waiting import wait_for

_PAIRS = (("left.txt", "right.bin"), ("in/a.txt", "in/b.txt"))
_DELETED = "workspace.deleted"
_VERSION = ("path", "version", "contentHash")


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[item[key]].append(item)
    return groups


class Checker:
    def __init__(self, cluster, workload, readers, errands, transfers):
        self._cluster = cluster
        self._api = cluster.api
        self._workload = workload
        self._readers = readers
        self._errands = errands
        self._clients = workload, readers, errands, transfers
        self.violations = []

    def check_so_far(self):
        """What must hold at any moment, so that a round can stop at its first violation."""
        self._take_errors()
        events = [event for event in self._readers.feed[:] if not is_deletable(event)]
        self._replay(events)
        self._families(grouped(events, "runId"))

    def check_at_rest(self):
        """Gives the events."""
        whole_feed = feed(self._api)
        events = [event for event in whole_feed if not is_deletable(event)]
        self._take_errors()
        histories, by_run = self._replay(events), grouped(events, "runId")
        of_workflows = set()
        for family in self._families(by_run):
            of_workflows.update(family.runs)
            with self.noting():
                family.check_ended()
        with self.noting():
            strays = by_run.keys() ^ (self._workload.keys.keys() | of_workflows)
            require(not strays, "one run for each acknowledged request", strays)
        for run_id, history in histories.items():
            with self.noting():
                self._run(run_id, history, by_run[run_id])
        scripted = grouped((e for e in events if e["runId"] not in of_workflows), "workspaceId")
        written = {name: _written(some) for name, some in scripted.items()}
        for name, versions in written.items():
            with self.noting():
                self._workspace(name, versions)
        with self.noting():
            self._glances(written, by_run)
        with self.noting():
            self._consumers(whole_feed)
        with self.noting():
            self._attempts()
        with self.noting():
            self._date(events[-1])
        with self.noting():
            verify = self._cluster.command("verify", "verify", "--project", self._cluster.project)
            require(verify.wait() == 0, "the store verifies", verify.log)
        return events

    def _take_errors(self):
        self.violations += [error for clients in self._clients for error in clients.errors]

    @contextlib.contextmanager
    def noting(self):
        try:
            yield
        except (Violation, AssertionError) as violation:
            self.violations.append(str(violation))

    def _replay(self, events):
        # Read after the events, so that it has every execution that they speak of.
        executions, histories = grouped(self._cluster.executions(), "step"), {}
        for run_id, some in grouped(events, "runId").items():
            if key := self._workload.keys.get(run_id):
                history = History(run_id, self._workload.scripts[key], executions)
                with self.noting():
                    for event in some:
                        history.add(event)
                    histories[run_id] = history
        return histories

    def _families(self, by_run):
        executions, families = grouped(self._cluster.workflow_executions(), "errand"), []
        for errand in list(self._errands.all):
            families.append(Family(errand, by_run, executions[errand.thread]))
            for check in families[-1].checks():
                with self.noting():
                    check()
        return families

    def _run(self, run_id, history, events):
        status = self._api.current({"runId": run_id})["status"]
        require(status in ENDED and status == history.status, "every run ends", (run_id, status))
        require(not history.owed, "no missing version", history.owed)
        require(self._api.events({"runId": run_id}) == events, "events in order", run_id)
        if run_id in self._workload.cancelled:
            require(status == "cancelled", "an acknowledged cancel holds", run_id)
        if run_id in self._workload.resumed:
            types = [event["type"] for event in events]
            require("run.resumed" in types, "an acknowledged resume holds", run_id)

    def _workspace(self, name, written):
        owner = name.removesuffix(":workspace")
        place = "threads" if owner in self._workload.threads else "runs"
        stored = body(self._api.get(f"/v1/{place}/{owner}/workspace"))
        listed = [pick(version, "stepId", *_VERSION) for version in stored["versions"]]
        expected = [pick(version, "stepId", *_VERSION) for version in written]
        require(listed == expected, "versions agree with events", name)
        for versions in grouped(written, "path").values():
            numbers = [version["version"] for version in versions]
            require(numbers == list(range(1, len(numbers) + 1)), "no missing version", name)
        latest = {version["path"]: version["content"] for version in written}
        files = {file["path"]: file["content"] for file in stored["files"]}
        require(files == latest, "files agree with events", name)
        for version in written:
            if isinstance(version["content"], str):
                is_intact = sha256(version["content"]) == version["contentHash"]
                require(is_intact, "files agree with events", version)

    def _glances(self, written, by_run):
        lasting = {(name, *pick(v, *_VERSION)) for name, some in written.items() for v in some}
        for name, files in list(self._readers.workspaces):
            seen = {file["path"]: pick(file, "version", "contentHash") for file in files}
            require(all(seen.get(a) == seen.get(b) for a, b in _PAIRS), "no half step", files)
            lost = {(name, *pick(file, *_VERSION)) for file in files} - lasting
            require(not lost, "what was read stays", lost)
        for seen in list(self._readers.event_lists):
            final = by_run[seen[0]["runId"]]
            require(seen == final[: len(seen)], "what was read stays", seen[-1])
            for unseen in _written(final[len(seen) : len(seen) + 1]):
                last = seen[-1]
                is_begun = last["payload"].get("stepId") == unseen["stepId"]
                require(not is_begun or last["type"] == "step.retried", "no half step", last)

    def _consumers(self, events):
        positions = [event["position"] for event in events]
        require(positions == sorted(set(positions)), "events in order", "the feed's positions")
        deleted = {event["workspaceId"] for event in events if event["type"] == _DELETED}

        def lasting(seen):
            return [e for e in seen if e["workspaceId"] not in deleted or e["type"] == _DELETED]

        for name, seen in self._readers.consumers.items():
            wait_for(lambda seen=seen: len(lasting(seen)) >= len(events), f"the {name} consumer")
            is_in_order = all(a["position"] < b["position"] for a, b in pairwise(seen))
            is_whole = is_in_order and lasting(seen) == events
            require(is_whole, "every event once, in order", f"the {name} consumer")
        if self._cluster.redis:
            wait_for(
                lambda: lasting(redis_events(self._cluster)) == events,
                "the stream to be whole again",
            )

    def _date(self, last):
        age = time.time() + self._cluster.clock_error
        age -= datetime.fromisoformat(last["timestamp"]).timestamp()
        require(-2 < age < 30, "dates follow the clock", last)

    def _attempts(self):
        counts = Counter(pick(entry, "step", "attempt") for entry in self._cluster.executions())
        doubled = [attempt for attempt, count in counts.items() if count > 1]
        require(not doubled, "an attempt executes once", doubled)


def _written(events):
    return [event["payload"] for event in events if event["type"] == "artifact.file.written"]
