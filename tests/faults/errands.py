"""Clients that submit workflows, signal them, decide their approvals, and watch their files."""

import itertools
import random
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.faults.history import require
from tests.faults.workflows import PARTS
from tests.faults.workload import Client
from tests.support.api import body, pick

NOTES = [1, 2, 3]
_CLIENTS = 3
_VARIANTS = 2
_ASKED = ("question", "held call", "held changes", "held path", "held child")
_HELD = re.compile("<(held [a-z]+)>")


@dataclass
class Errand:
    """One run of the workflow, on a thread of its own."""

    variant: int
    thread: str = field(default_factory=lambda: uuid.uuid4().hex)
    run_id: str | None = None
    approved: dict = field(default_factory=dict)
    """By label: the time before which no approval of it had been sent."""
    is_cancelled: bool = False


class Errands(Client):
    def __init__(self, api, seed):
        super().__init__(api)
        self.all = []
        self.undisturbed = []
        """By variant: the output and the files."""
        self.compared = self.glances = 0
        self._seed = seed
        self._numbers = itertools.count()
        self._watched = {}

    def rehearse(self):
        """Before any fault strikes."""

        def one(variant):
            return self._ending(Errand(variant), random.Random(variant))

        with ThreadPoolExecutor() as pool:
            self.undisturbed = list(pool.map(one, range(_VARIANTS)))

    def start(self, clients=_CLIENTS):
        for number in range(clients):
            chance = random.Random(f"{self._seed}/errands/{number}")
            self.repeat(lambda chance=chance: self._one(chance), pause=0.1)
        self.repeat(self._glance, pause=0.1)

    def _one(self, chance):
        number = next(self._numbers)
        errand = Errand(number % _VARIANTS)
        turns = chance.randint(1, 20) if number % 7 == 6 else None
        if ending := self._ending(errand, chance, cancel_after=turns):
            expected = self.undisturbed[errand.variant]
            require(ending == expected, "as an undisturbed run", (errand, ending, expected))
            self.compared += 1

    def _ending(self, errand, chance, cancel_after=None):
        route, turn = self._submit(errand), 0
        signals = [("note", n, [{"path": "note", "content": f"({n})"}]) for n in NOTES]
        signals.append(("sent", None, []))
        while (run := body(self.insist("GET", route)))["status"] not in ("completed", "cancelled"):
            if run["status"] == "failed":
                is_foreseen = run["error"]["code"] in ("add.refused", "step.worker_lost")
                require(is_foreseen, "no stray error", run)
                self.insist("POST", f"{route}/resume")
            if (turn := turn + 1) == cancel_after:
                errand.is_cancelled = True
                self.insist("POST", f"{route}/cancel")
            while signals and chance.random() < 0.5 and self._signal(route, *signals[0]):
                del signals[0]
            pending = self.insist("GET", "/v1/approvals", params={"threadId": errand.thread})
            for approval in body(pending)["approvals"]:
                self._decide(errand, approval)
            time.sleep(0.1)
        del self._watched[errand.thread]
        if run["status"] == "cancelled":
            require(errand.is_cancelled, "no stray error", run)
            return None
        files = body(self.insist("GET", f"{route}/workspace"))["files"]
        return run["output"], [pick(file, "path", "version", "content") for file in files]

    def _submit(self, errand):
        self.all.append(errand)
        parts = random.Random(f"{self._seed}/{errand.variant}").sample(list(PARTS), len(PARTS))
        self.insist("POST", "/v1/threads", json={"id": errand.thread})
        request = {
            "workflow": "errand",
            "arguments": {"parts": parts},
            "threadId": errand.thread,
            "metadata": {"errand": errand.thread},
            "idempotencyKey": errand.thread,
            "priority": "high",  # Or each of its waits would end behind all of the scripts.
        }
        errand.run_id = body(self.insist("POST", "/v1/runs", json=request), 202)["runId"]
        self._watched[errand.thread] = errand
        return f"/v1/runs/{errand.run_id}"

    def _signal(self, route, name, payload, files):
        """False while the run has failed."""
        signal = {"name": name, "payload": payload, "idempotencyKey": f"{name}{payload}"}
        signal |= {"files": files} if files else {}
        response = self.insist("POST", f"{route}/signals", json=signal)
        assert response.status_code in (202, 409), response.text
        return response.is_success

    def _decide(self, errand, approval):
        """Each variant approves what the other rejects."""
        label = (approval["arguments"] or {}).get("label") or approval["message"]
        route = f"/v1/approvals/{approval['id']}"
        self._look(errand, approval["runId"])
        if approval["changes"]:
            patch = self.insist("GET", f"{route}/patch").text
            require(f"<{label}>" in patch, "an approval shows what it holds", (approval, patch))
        decision = {"decision": "reject", "message": f"about {label}"}
        if (_ASKED.index(label) + errand.variant) % 2:
            errand.approved.setdefault(label, time.monotonic())
            decision["decision"] = "approve"
            if approval["toolName"] == "pay":
                decision["arguments"] = {"label": label, "path": "paid"}
        response = self.insist("POST", route, json=decision)
        require(response.is_success or errand.is_cancelled, "a decision holds", response.text)

    def _glance(self):
        if watched := list(self._watched.values()):
            errand = random.choice(watched)
            self._look(errand, errand.run_id)

    def _look(self, errand, run_id):
        for part in "workspace", "events":
            response = self.insist("GET", f"/v1/runs/{run_id}/{part}")
            assert response.is_success, response.text
            early = set(_HELD.findall(response.text)) - errand.approved.keys()
            require(not early, "no held or rejected change is seen", (errand, part, early))
        self.glances += 1
