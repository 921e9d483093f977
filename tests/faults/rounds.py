"""One round: load, overlapping faults, the timed drills, and the verdict."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, field

from tests.faults import faults
from tests.faults.branching import Branching
from tests.faults.checker import Checker
from tests.faults.cluster import Cluster
from tests.faults.conversations import Conversations
from tests.faults.errands import Errands
from tests.faults.guards import OF_SCRIPTS
from tests.faults.history import require
from tests.faults.readers import Readers
from tests.faults.recovery import Drills
from tests.faults.remains import Remains
from tests.faults.storage import Inventory, Storage
from tests.faults.transfers import MUST_COUNT, Transfers
from tests.faults.workload import Actors, Stopped, Workload
from tests.support.providers import Provider
from tests.support.waiting import PATIENCE, wait_for

_OVERLAP = 3


@dataclass
class Report:
    struck: list = field(default_factory=list)
    seen: Counter = field(default_factory=Counter)
    recovery: dict = field(default_factory=dict)
    violations: list = field(default_factory=list)


def play(
    folder,
    mode,
    seed,
    count,
    *,
    lease=2,
    broken=None,
    cards=None,
    history=False,
    racers=2,
    storage=False,
):
    kind = _HistoryRound if history else _Round
    cards = cards or [*faults.deck(mode), *(faults.OF_STORAGE if storage else ())]
    is_full = not history and broken not in OF_SCRIPTS
    if not is_full:
        cards = [card for card in cards if card not in faults.OF_TRANSFERS]
    if history:
        # Four choose their victims from the other workload's runs, and pruning goes by the date.
        unfit = ("cancel", "resume", "kill-child", "freeze-child", "move-clock")
        cards = [card for card in cards if card not in unfit]
    with Storage(folder / "s3") if storage else nullcontext() as s3:
        if s3:
            s3.server.start()
        with Cluster(folder, mode, lease, broken, storage=s3) as cluster:
            cluster.bring_up(*cluster.roles)
            cluster.wait_until_healthy()
            return kind(cluster, mode, seed).play(faults.deal(cards, count, seed), is_full, racers)


def play_models(folder, mode, seed, count, *, lease=2, broken=None, cards=None):
    # These wait for an upload, a failed run or a process that the tools' log names.
    unfit = (*faults.OF_TRANSFERS, "resume", "kill-child", "freeze-child")
    cards = cards or [card for card in faults.deck(mode) if card not in unfit]
    with Provider(keep=1) as provider:
        model = provider.settings("openai")
        with Cluster(folder, mode, lease, broken, model) as cluster:
            cluster.bring_up(*cluster.roles)
            cluster.wait_until_healthy()
            dealt = faults.deal(cards, count, seed)
            return _ModelRound(cluster, mode, seed, provider).play(dealt, False, 0)


class _Round:
    def __init__(self, cluster, mode, seed):
        self._cluster, self._mode, self._seed = cluster, mode, seed
        self._workload, self._readers = self._clients()
        self._errands = Errands(cluster.api, seed)
        self._transfers = Transfers(cluster, seed)
        self._remains = Remains(cluster, self._transfers)
        self._inventory = cluster.storage and Inventory(cluster)
        self._checker = Checker(
            cluster, self._workload, self._readers, self._errands, self._transfers
        )
        self._report = Report(violations=self._checker.violations)

    def _clients(self):
        workload = Workload(self._cluster.api, self._seed)
        return workload, Readers(self._cluster, workload)

    def play(self, dealt, is_full, racers):
        """A full round has workflows and transfers beside its scripts."""
        try:
            if is_full:
                self._rehearse()
                self._errands.start()
                self._transfers.start(racers)
            self._workload.start()
            self._storm(dealt)
            self._workload.stop()
            self._errands.stop()
            self._transfers.stop()
            if not self._report.violations:
                with self._checker.noting():
                    self._conclude()
        finally:
            for clients in self._workload, self._errands, self._transfers:
                clients.is_abandoned = True
                clients.stop()
            self._readers.stop()
        return self._report

    def _rehearse(self):
        """The undisturbed runs have every guard."""
        broken = self._cluster.broken.read_text()
        self._cluster.broken.write_text("")
        with ThreadPoolExecutor() as pool:
            race = pool.submit(
                self._transfers.race, self._transfers.shelf(), random.Random(self._seed)
            )
            self._errands.rehearse()
        with self._checker.noting():
            race.result()
            self._remains.check_undisturbed()
        self._transfers.counts.clear()
        self._cluster.broken.write_text(broken)

    def _storm(self, dealt):
        pool = ThreadPoolExecutor(_OVERLAP)
        strikes = [pool.submit(self._strike, number, kind) for number, kind in enumerate(dealt)]
        try:
            while not self._report.violations and wait(strikes, timeout=1).not_done:
                self._checker.check_so_far()
                if self._inventory:
                    with self._checker.noting():
                        self._inventory.check_so_far()
        finally:
            self._workload.is_abandoned = not all(strike.done() for strike in strikes)
            pool.shutdown(cancel_futures=True)
        for strike in strikes:
            if not strike.cancelled() and not isinstance(strike.exception(), Stopped):
                strike.result()

    def _strike(self, number, kind):
        strike = faults.Strike(self._cluster, self._workload, f"{self._seed}/fault/{number}")
        fault = (faults.kinds(self._mode) | faults.OF_STORAGE)[kind]
        time.sleep(strike.chance.uniform(0, 0.3))
        with self._checker.noting():
            wait_for(lambda: self._workload.is_abandoned or fault(strike), f"a chance to {kind}")
            if not self._workload.is_abandoned:
                self._report.struck.append(kind)

    def _conclude(self):
        cluster, workload = self._cluster, self._workload
        wait_for(lambda: not workload.is_busy(), "every run to end", PATIENCE + cluster.lease)
        wait_for(lambda: not self._errands.is_busy(), "every workflow to end")
        wait_for(lambda: not self._transfers.is_busy(), "every transfer to end")
        counts = self._transfers.counts
        for run_id in workload.keys:
            cluster.api.wait({"runId": run_id})
        cluster.assert_running(*cluster.roles)
        with self._checker.noting():
            victim = cluster.workers[self._seed % len(cluster.workers)]
            self._report.recovery = Drills(cluster, workload).run(victim)
        for check in self._remains.checks() if self._transfers.shelves else ():
            with self._checker.noting():
                check()
        events = self._checker.check_at_rest()
        if self._inventory:
            self._report.seen.update(self._inventory.check_at_rest())
        missed = [name for name in MUST_COUNT if self._transfers.shelves and not counts[name]]
        require(not missed, "a round covers what it claims to", missed)
        self._report.seen.update(counts)
        types = Counter(event["type"] for event in events)
        errors = [e["payload"]["error"]["code"] for e in events if e["type"] == "step.retried"]
        self._report.seen.update(
            {
                "runs": types["run.queued"],
                "executions": len(cluster.executions()),
                "executions that forked": sum(bool(e["forks"]) for e in cluster.executions()),
                "executions that awaited": sum(e["awaits"] for e in cluster.executions()),
                "attempts lost with their worker": errors.count("step.worker_lost"),
                "versions": types["artifact.file.written"],
                "events": len(events),
                "workspace reads": len(self._readers.workspaces),
                "workflows as undisturbed ones": self._errands.compared,
                "workflows cancelled": sum(each.is_cancelled for each in self._errands.all),
                "workflows' executions": len(cluster.workflow_executions()),
                "reads of workflows' files": self._errands.glances,
                "signals received": types["signal.received"],
                "approvals decided": types["approval.decided"],
                "children merged": types["child.merged"],
            }
        )


class _HistoryRound(_Round):
    _kinds_of_operation = 7

    def _clients(self):
        onlookers = Actors()  # These clients check what they read themselves.
        onlookers.feed = []
        return self._actors(), onlookers

    def _actors(self):
        return Branching(self._cluster.api, self._seed)

    def _storm(self, dealt):
        super()._storm(dealt)
        workload, kinds = self._workload, self._kinds_of_operation
        wait_for(
            lambda: self._report.violations or workload.errors or len(set(workload.done)) == kinds,
            "each kind of operation",
        )

    def _conclude(self):
        cluster, workload = self._cluster, self._workload
        wait_for(lambda: not workload.is_busy(), "every run to end", PATIENCE + cluster.lease)
        self._checker.check_so_far()
        cluster.assert_running(*cluster.roles)
        cluster.wait_until_healthy()
        workload.check_at_rest(cluster)
        self._report.seen.update(workload.done)


class _ModelRound(_HistoryRound):
    _kinds_of_operation = 3

    def __init__(self, cluster, mode, seed, provider):
        self._provider = provider
        super().__init__(cluster, mode, seed)

    def _actors(self):
        return Conversations(self._cluster.api, self._seed, self._provider)
