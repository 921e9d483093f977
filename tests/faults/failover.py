"""The failover drill: lose the database's host under load, and go on from Litestream's replica."""

import hashlib
import random
import shutil
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import apsw
import httpx

from tests.faults.checker import grouped
from tests.faults.failover_consumers import Consumers
from tests.faults.history import Violation, require
from tests.faults.workload import Actors
from tests.support.api import body
from tests.support.consumers import feed
from tests.support.deployment import Deployment
from tests.support.litestream import Litestream
from tests.support.redis_server import RedisServer
from tests.support.seaweed import Seaweed
from tests.support.steps import call
from tests.support.waiting import wait_for

_TOOLS = Path(__file__).with_name("failover_tools.py")
_SCRIPT_THREADS = 4
_SIGNALLED = 8
_ROUNDS = 5
_LONG_STEP_SECONDS = 0.05
_EVENTS = "SELECT position, run, sequence, type, created_at FROM events ORDER BY position"


@dataclass
class Report:
    violations: list = field(default_factory=list)
    figures: dict = field(default_factory=dict)
    undone: dict = field(default_factory=dict)
    """For each consumer, the events that it was told to discard."""


class Load(Actors):
    """Scripts, streamed files, and workflows that wait for signals."""

    def __init__(self, api, seed):
        super().__init__()
        self._api, self._random = api, random.Random(seed)
        self.threads = [api.thread() for _ in range(_SCRIPT_THREADS)]
        self._bulk_thread = api.thread()
        self.idle_workflow = self._new_workflow()
        self._signalled = [(self._new_workflow(), 0) for _ in range(_SIGNALLED)]

    def start(self, seconds):
        """Gives the ID of a run that outlasts `seconds`."""
        steps = int((seconds + 2) / _LONG_STEP_SECONDS)
        run = self._api.submit(*[call("count", seconds=_LONG_STEP_SECONDS)] * steps)
        for thread in self.threads:
            self.repeat(lambda thread=thread: self._while_up(self.script, thread), 0.02)
        self.repeat(lambda: self._while_up(self.stream_file), 0.5)
        self.repeat(lambda: self._while_up(self._signal_one), 0.02)
        return run["runId"]

    def script(self, thread):
        self._api.run(*[call("count")] * self._random.randint(1, 8), threadId=thread)

    def stream_file(self):
        self._api.run(call("bulk"), threadId=self._bulk_thread)

    def signal(self, run, number):
        signal = {"name": "next", "payload": number, "idempotencyKey": str(number)}
        sent = self._api.post(f"/v1/runs/{run['runId']}/signals", signal)
        assert sent.is_success, sent.text

    def _signal_one(self):
        run, number = self._signalled.pop(0)
        self.signal(run, number)
        self._signalled.append(
            (run, number + 1) if number + 1 < _ROUNDS else (self._new_workflow(), 0)
        )

    def _new_workflow(self):
        request = {"workflow": "collect", "arguments": {"rounds": _ROUNDS}}
        return body(self._api.post("/v1/runs", request), 202)

    def _while_up(self, action, *arguments):
        try:
            action(*arguments)
        except (httpx.TransportError, AssertionError):
            if not self._stopped.is_set():
                raise


def drill(folder, seed, seconds, *, on_s3=True, lag=0):
    """The host is lost after about `seconds` of load, of which Litestream misses the last `lag`.

    Unless `on_s3`, the replica is a folder and streamed files are in the database.
    """
    report = Report()
    with ExitStack() as stack:
        try:
            _Drill(stack, folder, report, on_s3).play(seed, seconds, lag)
        except (Violation, AssertionError) as violation:
            report.violations.append(str(violation))
    return report


class _Drill:
    def __init__(self, stack, folder, report, on_s3):
        self._stack, self._folder, self._report = stack, folder, report
        self._s3 = stack.enter_context(Seaweed(folder / "s3")).start() if on_s3 else None
        redis = stack.enter_context(RedisServer(folder / "redis")).start()
        self._cluster = stack.enter_context(
            Deployment(
                folder,
                redis.url,
                files={"tools.py": _TOOLS.read_bytes()},
                settings=self._s3 and f'storage.url = "{self._s3.new_url()}"',
                env=self._s3 and self._s3.environment,
                workers=2,
                concurrency=8,
                cold=on_s3,
            )
        )
        self._api = self._cluster.api
        self._kept = folder / "kept" / self._cluster.db.name

    def play(self, seed, seconds, lag):
        cluster, stack = self._cluster, self._stack
        cluster.start()
        replica = self._litestream(cluster.db, "old-replica").start_script()
        load = Load(self._api, seed)
        stack.callback(load.stop)
        self._api.wait_for_event(load.idle_workflow, "run.waiting")
        replica.wait_for_position(cluster.query("SELECT position FROM store")[0][0])
        self._loaded_at = time.time() * 1e6
        long_run = load.start(seconds)
        consumers = stack.enter_context(closing(Consumers(cluster, long_run)))
        time.sleep(seconds - lag - random.Random(seed).random() * min(1, seconds / 10))
        if lag:
            replica.process.freeze()
            time.sleep(lag)

        load.stop()
        replica.kill()
        cluster.kill("writer")
        cluster.kill("api")
        lost_at = time.monotonic()
        shutil.copytree(cluster.db.parent, self._kept.parent)
        shutil.rmtree(cluster.db.parent)
        copy, new_replica = self._fail_over(replica, lost_at)

        wait_for(lambda: not load.is_busy(), "the clients to give up")
        self._finish_runs(load)
        events = feed(self._api, content="false")
        self._check_steps(events)
        self._check_consumers(consumers, events, long_run)
        require(not load.errors + consumers.errors, "clients go on", load.errors + consumers.errors)
        self._succeed("verify", "--project", cluster.project, "--db", cluster.db)
        if self._s3:
            require(cluster.query("SELECT 1 FROM objects"), "files are in the bucket", cluster.db)
        new_replica.wait_for_position(events[-1]["position"])
        self._measure_loss(copy, events)
        self._bring_back_the_original()

    def _litestream(self, db, name):
        s3 = (self._s3.new_url(), self._s3.environment) if self._s3 else ()
        return self._stack.enter_context(Litestream(db, self._folder / name, *s3))

    def _succeed(self, *arguments):
        command = self._cluster.command(arguments[0], *arguments)
        require(command.wait() == 0, f"stepwell {arguments[0]} succeeds", command.log)

    def _fail_over(self, replica, lost_at):
        """The manual's commands. The API keeps its port, as if behind a load balancer."""
        cluster, figures = self._cluster, self._report.figures

        def note(what):
            figures[f"seconds until {what}"] = time.monotonic() - lost_at

        cluster.db = self._folder / "new-host" / "stepwell.db"
        cluster.db.parent.mkdir()
        cluster.env["STEPWELL_DB"] = str(cluster.db)
        copy = replica.restore(cluster.db.with_name("replica.db"))
        note("litestream restore ends")
        self._succeed("restore", copy, "--project", cluster.project)
        note("stepwell restore ends")
        new_replica = self._litestream(cluster.db, "new-replica").start_script()
        cluster.start("writer", "api")
        note("runs are accepted")
        since = (
            "SELECT 1 FROM events, gaps WHERE position > resume AND type = 'tool.result' LIMIT 1"
        )
        wait_for(lambda: cluster.query(since), "a step to commit")
        note("a step commits")
        return copy, new_replica

    def _finish_runs(self, load):
        """Signals are given again under their keys, as any may have been lost."""
        api = self._api
        runs = [run for page in api.pages("/v1/runs", "runs", limit=1000) for run in page]
        unfinished = [run for run in runs if run["status"] != "completed"]
        workflows = [run for run in unfinished if run["kind"] == "workflow"]
        require(workflows, "waiting workflows are in the copy", unfinished)
        for run in workflows:
            for number in range(_ROUNDS):
                load.signal(run, number)
        for thread in load.threads:
            load.script(thread)
        load.stream_file()
        for run in unfinished:
            api.completed(run)

    def _check_steps(self, events):
        for run_id, some in grouped(events, "runId").items():
            numbers = [event["sequence"] for event in some]
            require(numbers == [*range(1, len(some) + 1)], "a run's events have no gap", run_id)
            require(some[-1]["type"] == "run.completed", "unfinished runs end", some[-1])
            signals = _payloads(some, "signal.received", "payload")
            if signals:
                require(signals == [*range(_ROUNDS)], "each signal is taken once", run_id)
                met = zip(_payloads(some, "tool.result", "result"), signals, strict=True)
                recorded = [value for pair in met for value in pair]
                output = some[-1]["payload"]["output"]
                require(output == recorded, "a workflow meets only what is recorded", run_id)
        for some in grouped(events, "workspaceId").values():
            self._check_workspace(some)

    def _check_workspace(self, events):
        written = [e["payload"] for e in events if e["type"] == "artifact.file.written"]
        files, version = grouped(written, "stepId"), 0
        for event in events:
            if event["type"] != "tool.result":
                continue
            version, step = version + 1, event["payload"]
            if step["toolName"] == "bulk":
                content = self._api.workspace(event).export("bulk")
                require(_hash(content) == step["result"], "a streamed file reads back", step)
                wanted = [("bulk", version, step["result"])]
            else:
                require(step["result"].startswith(f"{version} "), "no stale read", step)
                digest = _hash(step["result"].encode())
                wanted = [("left", version, digest), ("right", version, digest)]
            found = files.pop(step["stepId"], [])
            found = [(each["path"], each["version"], each["contentHash"][-64:]) for each in found]
            require(found == wanted, "a step is whole, and settled once", step)
        require(not files, "no version without its step", files)

    def _check_consumers(self, consumers, events, run_id):
        of_run = [event for event in events if event["runId"] == run_id]
        for group, wanted in (consumers.of_all, events), (consumers.of_run, of_run):
            ids = [event["id"] for event in wanted]
            for name, consumer in group.items():
                with suppress(AssertionError):
                    wait_for(lambda c=consumer, last=ids[-1]: c.ids[-1:] == [last], name)
                difference = sorted({*ids} ^ {*consumer.ids})[:5]
                require(consumer.ids == ids, f"a consumer of {name} ends up right", difference)
                self._report.undone[name] = consumer.undone

    def _measure_loss(self, copy, events):
        original, restored = _query(self._kept, _EVENTS), _query(copy, _EVENTS)
        require(original[: len(restored)] == restored, "the copy is a past state", copy)
        new = events[len(restored)]["position"]
        require(new > original[-1][0], "no position is used twice", new)
        steps = [row[4] for row in original if row[3] == "tool.result" and row[4] > self._loaded_at]
        self._report.figures |= {
            "steps a second before": len(steps) / (steps[-1] - steps[0]) * 1e6,
            "MB in the copy": copy.stat().st_size / 1e6,
            "seconds lost": (original[-1][4] - restored[-1][4]) / 1e6,
            "steps lost": sum(row[3] == "tool.result" for row in original[len(restored) :]),
        }

    def _bring_back_the_original(self):
        """With no writer in its way."""
        cluster = self._cluster
        require(cluster.stop("writer") == 0, "the new writer stops", cluster.log("writer"))
        cluster.kill("api")
        before = _query(self._kept, _EVENTS)
        for old in [
            cluster.launch(f"{role}-old", "--db", self._kept) for role in ("writer", "api")
        ]:
            is_refused = old.wait() == 1 and "store.superseded" in old.log
            require(is_refused, "the original is refused", old.log)
        require(_query(self._kept, _EVENTS) == before, "the original commits nothing", self._kept)


def _payloads(events, kind, key):
    return [event["payload"][key] for event in events if event["type"] == kind]


def _hash(content):
    return hashlib.sha256(content).hexdigest()


def _query(path, sql):
    with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)) as db:
        return db.execute(sql).fetchall()
