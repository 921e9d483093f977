"""A round in which clients delete, move, undo, fork, remove and prune while faults strike.

Each client keeps a plain model of its own threads. A thread must always read as its model says,
unless it has been removed, and then it must be gone whole.
"""

import random
import time
import uuid
from dataclasses import dataclass, field

from tests.faults.history import require
from tests.faults.workload import Workload
from tests.support.api import ENDED, body
from tests.support.consumers import Follower, feed
from tests.support.steps import call, write
from tests.support.waiting import wait_for

_IDLE_SECONDS = 4
_NAMES = ["a", "b", "c", "d/e"]
_SHARED = [letter * 3000 for letter in "xyz"]


class Gone(Exception):
    pass


@dataclass
class Thread:
    name: str
    active_at: float
    history: list = field(default_factory=list)
    """(path, content), where None is a deletion."""
    runs: list = field(default_factory=list)
    """Each run's ID, and how long the history was before it and after it."""

    def files(self, length=None):
        return {path: text for path, text in dict(self.history[:length]).items() if text}


class Branching(Workload):
    def __init__(self, api, seed):
        super().__init__(api, seed)
        self.live, self.removed, self.done = [], set(), []
        self._follower = Follower(f"{api.url}/v1/events/stream")

    def start(self):
        for number in range(4):
            chance, own = random.Random(f"{self._seed}/history/{number}"), []
            self.live.append(own)
            self.repeat(lambda chance=chance, own=own: self._act(chance, own), pause=0.05)
        self.repeat(self._prune, pause=1)

    def check_at_rest(self, cluster):
        for thread in (thread for own in self.live for thread in own):
            try:
                self._compare(thread)
            except Gone:
                self._account_for(thread)
        for name in self.removed:
            require(self.api.get(f"/v1/threads/{name}").status_code == 404, "removed is gone", name)
        events, seen = feed(self.api), self._follower.events
        wait_for(lambda: seen[-1:] == events[-1:], "the stream to get past what was removed")
        self._follower.stop()
        positions = [event["position"] for event in seen]
        require(positions == sorted(set(positions)), "every event once, in order", "the stream")
        lasting = {event["position"] for event in events}
        require([e for e in seen if e["position"] in lasting] == events, "no event lost", "stream")
        self._verify(cluster)
        body(self.api.post("/v1/prune", {"olderThan": 0}))
        wait_for(
            lambda: not cluster.query("SELECT 1 FROM blobs LIMIT 1"), "all content to be freed"
        )
        self._verify(cluster)

    def _verify(self, cluster):
        verify = cluster.command("verify", "verify", "--db", cluster.db)
        require(verify.wait() == 0, "the store verifies", verify.log)

    def _prune(self):
        answer = body(self.insist("POST", "/v1/prune", json={"olderThan": _IDLE_SECONDS}))
        self.removed.update(answer["threads"])
        self.done += ["prune"] * len(answer["threads"])

    def _act(self, chance, own):
        if not own:
            own.append(self._create(None))
        thread = own[-1] if chance.random() < 0.9 else chance.choice(own)
        [action] = chance.choices(
            ["write", "delete", "move", "undo", "fork", "remove"], [6, 2, 2, 2, 2, 1]
        )
        try:
            if getattr(self, f"_{action}")(chance, thread, own):
                self.done.append(action)
            if thread in own:
                self._compare(thread)
        except Gone:
            self._account_for(thread)
            own.remove(thread)

    def _account_for(self, thread):
        idle = time.monotonic() - thread.active_at
        require(idle >= _IDLE_SECONDS, "only what is idle is pruned", (thread.name, idle))
        self.removed.add(thread.name)

    def _write(self, chance, thread, _):
        path, text = chance.choice(_NAMES), chance.choice([*_SHARED, str(chance.random()) * 99])
        return self._run(thread, write(path, text), [(path, text)])

    def _delete(self, chance, thread, _):
        paths = sorted(thread.files())[: chance.randint(1, 2)]
        step = {"type": "artifact.delete", "paths": paths}
        return paths and self._run(thread, step, [(path, None) for path in paths])

    def _move(self, chance, thread, _):
        files, (source, target) = thread.files(), chance.sample(_NAMES, 2)
        if source not in files or target in files:
            return False
        step = call("move_file", source=source, target=target)
        return self._run(thread, step, [(source, None), (target, files[source])])

    def _undo(self, chance, thread, _):
        if not thread.runs:
            return False
        run_id, before, _ = chance.choice(thread.runs)
        now, then = thread.files(), thread.files(before)
        added = [(path, None) for path in sorted(now) if path not in then]
        added += sorted(then.items() - now.items())
        return self._run(thread, {"type": "artifact.restore", "beforeRunId": run_id}, added)

    def _fork(self, chance, thread, own):
        if not thread.runs:
            return False
        run_id, _, after = chance.choice(thread.runs)
        own.append(self._create(run_id))
        own[-1].history = thread.history[:after]
        return True

    def _remove(self, _, thread, own):
        # A 404 may answer the repeat of a request whose first answer was lost.
        response = self.insist("DELETE", f"/v1/threads/{thread.name}")
        require(response.status_code in (204, 404), "a thread can be removed", response.text)
        self.removed.add(thread.name)
        own.remove(thread)
        return True

    def _create(self, fork_from):
        thread = Thread(uuid.uuid4().hex, time.monotonic())
        response = self._ask("POST", "/v1/threads", json={"id": thread.name, "forkFrom": fork_from})
        require(response.status_code in (201, 409), "a thread can be made", response.text)
        return thread

    def _run(self, thread, step, added):
        request = {"script": [step], "threadId": thread.name, "idempotencyKey": uuid.uuid4().hex}
        sent_at = time.monotonic()
        run = body(self._ask("POST", "/v1/runs", json=request), 202)
        thread.active_at = sent_at
        while run["status"] not in ENDED:
            run = body(self._ask("GET", f"/v1/runs/{run['runId']}", params={"wait": 2}))
        require(run["status"] == "completed", "every run completes", run)
        thread.runs.append((run["runId"], len(thread.history), len(thread.history) + len(added)))
        thread.history = thread.history + added
        return True

    def _compare(self, thread):
        stored = body(self._ask("GET", f"/v1/threads/{thread.name}/workspace"))
        files = {file["path"]: file["content"] for file in stored["files"]}
        require(files == thread.files(), "files agree with the model", thread.name)
        versions = [(each["path"], each.get("deleted", False)) for each in stored["versions"]]
        expected = [(path, text is None) for path, text in thread.history]
        require(versions == expected, "no missing or doubled version", (versions, expected))

    def _ask(self, method, route, **options):
        response = self.insist(method, route, **options)
        if response.status_code == 404:
            raise Gone
        return response
