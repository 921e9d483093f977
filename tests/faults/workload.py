"""Clients that keep runs going, and remember what the API acknowledged."""

import random
import threading
import time
import uuid

import httpx

from tests.faults.history import Violation
from tests.support.api import ENDED, body
from tests.support.steps import call, file, tolerated, write_all

_CLIENTS = 8
_TENANTS = (None, "north", "south")
FORKS = ("a pool", "a child that exits", "a child that lingers")


class Stopped(Exception):
    pass


class Actors:
    """Threads that each repeat one action. What one raises is kept, as a violation."""

    def __init__(self):
        self.errors = []
        self._stopped = threading.Event()
        self._threads = []

    def repeat(self, action, pause):
        self._threads.append(threading.Thread(target=self._loop, args=(action, pause), daemon=True))
        self._threads[-1].start()

    def stop(self):
        self._stopped.set()

    def is_busy(self):
        return any(thread.is_alive() for thread in self._threads)

    def _loop(self, action, pause):
        try:
            while not self._stopped.wait(pause):
                action()
        except Stopped:
            pass
        except Violation as violation:
            self.errors.append(str(violation))
        except Exception as error:
            self.errors.append(f"client: {error!r}")


class Client(Actors):
    def __init__(self, api):
        super().__init__()
        self.api = api
        self.is_abandoned = False

    def insist(self, method, route, **options):
        """Send until the answer is neither a broken connection nor a 503, as a client should."""
        while not self.is_abandoned:
            try:
                response = self.api.http.request(method, route, **options)
                if response.status_code != 503:
                    return response
            except httpx.TransportError:
                pass
            time.sleep(0.2)
        raise Stopped


class Workload(Client):
    def __init__(self, api, seed):
        super().__init__(api)
        self.threads = [api.thread(tenant=tenant) for tenant in _TENANTS]
        self.scripts = {}
        """By idempotency key, from before the request is first sent."""
        self.keys = {}
        """By run ID, for the runs that were acknowledged."""
        self.cancelled = set()
        self.resumed = set()
        self.in_flight = set()
        self.failed = []
        self._seed = seed

    def start(self):
        for number in range(_CLIENTS):
            chance = random.Random(f"{self._seed}/client/{number}")
            self.repeat(lambda chance=chance: self._one_run(chance), pause=0.2)

    def submit(self, script, thread=None, **more):
        key = uuid.uuid4().hex
        self.scripts[key] = script
        request = {"script": script, "threadId": thread, "idempotencyKey": key, **more}
        run_id = body(self.insist("POST", "/v1/runs", json=request), 202)["runId"]
        self.keys[run_id] = key
        return run_id

    def wait(self, run_id):
        while True:
            run = body(self.insist("GET", f"/v1/runs/{run_id}", params={"wait": 2}))
            if run["status"] in ENDED:
                return run

    def cancel(self, run_id):
        """Whether the run was cancelled: it may have ended first."""
        run = body(self.insist("POST", f"/v1/runs/{run_id}/cancel"))
        if run["status"] == "cancelled":
            self.cancelled.add(run_id)
        return run["status"] == "cancelled"

    def resume(self, run_id):
        """Whether the run was resumed: its thread may have moved on."""
        response = self.insist("POST", f"/v1/runs/{run_id}/resume")
        if response.status_code == 409:
            return False
        assert response.is_success, response.text
        self.resumed.add(run_id)
        return True

    def _one_run(self, chance):
        thread = chance.choice(self.threads) if chance.random() < 0.4 else None
        script = [_step(chance) for _ in range(chance.randint(2, 6))]
        tenant = None if thread else chance.choice(_TENANTS)
        run_id = self.submit(script, thread, tenant=tenant)
        self.in_flight.add(run_id)
        run = self.wait(run_id)
        self.in_flight.discard(run_id)
        if run["status"] == "failed":
            self.failed.append(run_id)


def _step(chance):
    seconds, note = chance.choice([0, 0.02, 0.1, 0.3]), str(chance.random())
    weights = {
        "plain": (6, call("stamp", seconds=seconds)),
        "awaiting": (5, call("stamp_async", seconds=seconds)),
        "awaiting, retried": (1, call("stamp_async", fail="once, with a retry")),
        "handed back": (2, call("stamp_elsewhere", seconds=seconds)),
        "retried": (1, call("stamp", fail="once, with a retry")),
        "resumable": (2, call("stamp", fail="once")),
        "tolerated": (1, tolerated(call("stamp", fail="always"))),
        "forking": (2, call("stamp", forks=chance.choice(FORKS))),
        "upload": (2, write_all([file("in/a.txt", note), file("in/b.txt", note)])),
    }
    shares, steps = zip(*weights.values(), strict=True)
    return chance.choices(steps, shares)[0]
