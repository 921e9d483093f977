"""Clients that upload, stream and edit files, and delete threads in the middle of it."""

import contextlib
import random
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.faults.history import require
from tests.faults.shelf import Shelf
from tests.faults.workload import Client, Stopped
from tests.support.api import ENDED, body
from tests.support.steps import KIB, MIB, call, sha256, tolerated, write, write_all

MUST_COUNT = (
    "uploads by PUT",
    "uploads by POST",
    "uploads broken off",
    "uploads repeated under a key",
    "uploads named by signals",
    "uploads raced by a deletion",
    "files streamed by tools",
    "files closed by a failing tool",
    "forks of deleted threads",
    "deltas",
    "deltas rebased",
)
_REFUSED = "copy.refused"
_SURVIVORS = 3
_PART = 256 * KIB
_EDITS = 9
_TO_LETTERS = bytes(b"etaoin shrdlucm\n"[n % 16] for n in range(256))


class BrokenOff(Exception):
    pass


class Lapsed(Exception):
    """A writer that starts under a clock set ahead takes it that the time has passed."""


class Body:
    """It can be sent again. `midway` is called once `at` bytes have gone."""

    def __init__(self, data, at=None, midway=None):
        self._data, self._at, self._midway = data, at, midway

    def __iter__(self):
        for start in range(0, len(self._data), _PART):
            yield self._data[start : start + _PART]
            if self._midway and start <= self._at < start + _PART:
                self._midway()


class Transfers(Client):
    def __init__(self, cluster, seed):
        super().__init__(cluster.api)
        self._cluster = cluster
        self._seed = seed
        self._common = _content(random.Random(seed))
        self.counts = Counter()
        self.shelves = []
        self.posted = {}
        """By upload ID: the writer that was running."""
        self.posted_hashes = set()

    def start(self, racers):
        """A race waits for several runs and an edit for packing, so those have more clients."""
        pauses = [(self.race, 0.3)] * racers + [(self.share, 1)] + [(self.edit, 0.3)] * racers
        for number, (scenario, pause) in enumerate(pauses):
            chance = random.Random(f"{self._seed}/transfers/{number}")
            self.repeat(partial(self._play, scenario, self.shelf(), chance), pause)

    def shelf(self):
        self.shelves.append(Shelf(self, self.counts))
        return self.shelves[-1]

    def _play(self, scenario, shelf, chance):
        try:
            scenario(shelf, chance)
        except Lapsed:
            self.counts["uploads lapsed by a false clock"] += 1
            for thread in shelf.threads[:]:
                for run in body(self.insist("GET", f"/v1/runs?threadId={thread.name}"))["runs"]:
                    self.insist("POST", f"/v1/runs/{run['runId']}/cancel")
                shelf.delete(thread)
        for thread in shelf.threads[:-_SURVIVORS]:
            shelf.read_back(thread)
            shelf.delete(thread)

    def race(self, shelf, chance):
        """Content loses its last use while it is being uploaded again, and downloaded."""
        doomed, heir, data = shelf.create(), shelf.create(), _content(chance)
        self._put(doomed, "big", data, times=2)
        self._break_off(heir, chance)
        at = chance.choice([chance.randrange(len(data)), len(data) - 1])
        with ThreadPoolExecutor() as pool:
            rivals = []

            def delete():
                if not rivals:  # The body may be sent again.
                    rivals.append(
                        pool.submit(shelf.download, doomed, doomed.history[0], is_doomed=True)
                    )
                    rivals.append(pool.submit(shelf.delete, doomed))

            self._put(heir, "big", chance.choice([data, _edited(data, chance)]), at, delete)
            was_whole, _ = [rival.result() for rival in rivals]
        self.counts["downloads raced by a deletion"] += 1
        self.counts["downloads cut short by it"] += not was_whole
        self.counts["uploads raced by a deletion"] += 1
        self._stream(shelf, heir, chance)
        shelf.download(heir, heir.history[-1], ranged=True)

    def share(self, shelf, chance):
        """Uploads with most chunks in common are named by a script and a signal, and inherited."""
        parent, writer = shelf.create(), self.writer()
        large = _edited(self._common, chance)
        small = chance.choice([b"", chance.randbytes(100 * KIB), self._common[:MIB]])
        files = {"large": large, "small": small}
        entries = [{"path": path, "uploadId": self._post(data)} for path, data in files.items()]
        run_id = self._run(parent, writer, script=[write_all(entries)])
        for path, data in files.items():
            parent.add(f"{run_id}:1", path, data)
        fork = shelf.create(parent, run_id)
        shelf.delete(parent)
        self.counts["forks of deleted threads"] += 1
        signal = {"name": "parcel", "idempotencyKey": "parcel"}
        signal["files"] = [{"path": "again", "uploadId": self._post(large)}]
        run_id = self._submit(fork, writer, workflow="take_parcel")
        self._signal(run_id, signal, writer)
        self._complete(run_id, writer)
        fork.add(f"{run_id}:1", "again", large)
        self.counts["uploads named by signals"] += 1
        shelf.compare(fork)

    def edit(self, shelf, chance):
        """The heir holds later versions of the donor's file, which are deltas on earlier ones.

        The hasty thread is deleted at about the time that it is packed.
        """
        hasty, donor, heir = shelf.create(), shelf.create(), shelf.create()
        drafts, others = _drafts(chance), _drafts(chance)
        self._write(hasty, others)
        self._write(donor, drafts)
        self._write(heir, [*chance.sample(drafts[1:], 3), *chance.sample(others[1:], 2)])
        [(position,)] = self._cluster.query("SELECT position FROM store")
        latest = time.monotonic() + chance.uniform(0, 3)
        self._until(lambda: time.monotonic() > latest or self._deltas(others))
        shelf.delete(hasty)
        self._until(
            lambda: self._cluster.query(f"SELECT 1 FROM packing WHERE position > {position}")
        )
        deltas = self._deltas(drafts)  # Not inside the `+=`, where it would lose others' counts.
        self.counts["deltas"] += len(deltas)
        shelf.read_back(donor)
        kept = [data for *_, data in heir.history]
        lost = {sha256(draft) for draft in drafts if draft not in kept}
        standing = [base for base in self._deltas(kept) if base in lost]
        shelf.delete(donor)
        shelf.read_back(heir)
        self._until(self._cluster.has_swept)
        left = lost.intersection(self._deltas(kept))
        require(not left, "no base of a deleted thread remains", left)
        self.counts["deltas rebased"] += len(standing)
        shelf.read_back(heir)

    def writer(self):
        return self._cluster.processes[self._cluster.writer_role]

    def may_have_lapsed(self, writer):
        return self._cluster.has_moved_clock and self.writer() is not writer

    def _deltas(self, contents):
        """The hash of the base, for each of them that is stored as a delta."""
        hashes = ", ".join(f"x'{sha256(data)}'" for data in contents)
        sql = "SELECT base.hash FROM blobs b JOIN blobs base ON base.id = b.base WHERE b.hash IN"
        return [base.hex() for (base,) in self._cluster.query(f"{sql} ({hashes})")]

    def _until(self, condition):
        while not condition():
            if self.is_abandoned:
                raise Stopped
            time.sleep(0.1)

    def _write(self, thread, drafts):
        script = [write("draft.txt", draft.decode()) for draft in drafts]
        run_id = self._run(thread, self.writer(), script=script)
        for number, draft in enumerate(drafts, 1):
            thread.add(f"{run_id}:{number}", "draft.txt", draft)

    def _stream(self, shelf, thread, chance):
        """Each attempt's copy begins with a stamp of its own, and the step's result is that."""
        source = thread.history[0][-1]
        script = [
            call("copy", fail=chance.choice(["never", "once", "once, with a retry"])),
            tolerated(call("copy", fail="always")),
        ]
        chance.shuffle(script)
        run_id = self._submit(thread, self.writer(), script=script)
        if is_cancelled := self.counts["files closed by a failing tool"] and chance.random() < 0.2:
            time.sleep(chance.uniform(0, 0.2))
            self.insist("POST", f"/v1/runs/{run_id}/cancel")
        self._complete(run_id, self.writer(), is_cancelled)
        for event in body(self.insist("GET", f"/v1/runs/{run_id}/events")):
            if event["type"] == "tool.result" and "error" in (result := event["payload"]):
                self.counts["files closed by a failing tool"] += result["error"]["code"] == _REFUSED
            elif event["type"] == "tool.result":
                thread.add(result["stepId"], "copy", result["result"].encode() + source)
                self.counts["files streamed by tools"] += 1
        shelf.compare(thread)

    def _put(self, thread, path, data, at=None, midway=None, times=1):
        route, key = f"{thread.route}/workspace/files/{path}", {"Idempotency-Key": uuid.uuid4().hex}
        answers = [self._send("PUT", route, Body(data, at, midway), key) for _ in range(times)]
        run_id, *again = [body(each, 202)["runId"] for each in answers]
        require(set(again) <= {run_id}, "one run for each acknowledged request", (run_id, again))
        self._complete(run_id, self.writer())
        thread.add(f"{run_id}:1", path, data)
        self.counts["uploads by PUT"] += times
        self.counts["uploads repeated under a key"] += len(again)

    def _post(self, data):
        writer = self.writer()
        upload = body(self._send("POST", "/v1/uploads", Body(data)), 201)
        require(upload["contentHash"] == sha256(data), "an upload has its bytes' hash", upload)
        self.posted[upload["uploadId"]] = writer
        self.posted_hashes.add(sha256(data))
        self.counts["uploads by POST"] += 1
        return upload["uploadId"]

    def _send(self, method, route, content, headers=None):
        while True:
            writer = self.writer()
            response = self.insist(method, route, content=content, headers=headers)
            if response.status_code != 507:
                return self._unless_lapsed(response, writer)
            self.counts["uploads refused by a full disk"] += 1

    def _break_off(self, thread, chance):
        """Late enough for the writer to have been sent some."""

        def hang_up():
            time.sleep(0.05)
            raise BrokenOff

        method, route = chance.choice(
            [("PUT", f"{thread.route}/workspace/files/broken"), ("POST", "/v1/uploads")]
        )
        content = Body(chance.randbytes(3 * MIB), 3 * MIB - 1, hang_up)
        headers = chance.choice([{}, {"Content-Length": str(6 * MIB)}])
        with contextlib.suppress(BrokenOff):
            self.insist(method, route, content=content, headers=headers)
        self.counts["uploads broken off"] += 1

    def _signal(self, run_id, signal, writer):
        route = f"/v1/runs/{run_id}"
        while (response := self.insist("POST", f"{route}/signals", json=signal)).status_code == 409:
            self._resume(body(self.insist("GET", route)), writer)
        assert self._unless_lapsed(response, writer).status_code == 202, response.text

    def _run(self, thread, writer, **request):
        run_id = self._submit(thread, writer, **request)
        self._complete(run_id, writer)
        return run_id

    def _submit(self, thread, writer, **request):
        request |= {"threadId": thread.name, "idempotencyKey": uuid.uuid4().hex}
        response = self.insist("POST", "/v1/runs", json=request)
        return body(self._unless_lapsed(response, writer), 202)["runId"]

    def _complete(self, run_id, writer, is_cancelled=False):
        while True:
            run = body(self.insist("GET", f"/v1/runs/{run_id}", params={"wait": 2}))
            if run["status"] == "failed":
                self._resume(run, writer)
            elif run["status"] in ENDED:
                require(run["status"] == "completed" or is_cancelled, "no stray error", run)
                return

    def _resume(self, run, writer):
        code = run["error"]["code"]
        if code == "upload.not_found" and self.may_have_lapsed(writer):
            raise Lapsed
        require(code in (_REFUSED, "step.worker_lost", "store.full"), "no stray error", run)
        self.insist("POST", f"/v1/runs/{run['runId']}/resume")

    def _unless_lapsed(self, response, writer):
        if response.status_code == 404 and self.may_have_lapsed(writer):
            require("upload.not_found" in response.text, "no stray error", response.text)
            raise Lapsed
        return response


def _content(chance):
    """Over one piece long. Half of it can be compressed."""
    size = chance.randrange(MIB + 50 * KIB, MIB + 500 * KIB)
    return chance.randbytes(size) + chance.randbytes(size).translate(_TO_LETTERS)


def _edited(data, chance):
    at = chance.randrange(len(data))
    return data[:at] + f"{chance.random()}\n".encode() + data[at:]


def _drafts(chance):
    drafts = [chance.randbytes(4 * KIB).translate(_TO_LETTERS)]
    while len(drafts) < _EDITS:
        drafts.append(_edited(drafts[-1], chance))
    return drafts
