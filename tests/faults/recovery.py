"""Timed drills: one fault at a time, with a step in flight in every slot of every worker."""

import time
import uuid

from tests.faults.cluster import SLOTS
from tests.faults.history import require
from tests.support.steps import call
from tests.support.waiting import wait_for

_ALLOWANCE = 5


class Drills:
    def __init__(self, cluster, workload):
        self._cluster = cluster
        self._workload = workload

    def run(self, victim):
        """Seconds to recover, by drill. `victim` is the worker to kill."""
        cluster, times = self._cluster, {}
        if cluster.redis:
            times["restart writer"] = self._restart(
                lambda: cluster.kill("writer"), lambda: cluster.launch("writer")
            )
            times["restart redis"] = self._restart(cluster.redis.kill, cluster.redis.start)
        return times | {f"kill {victim}": self._kill(victim)}

    def _kill(self, role):
        """From the kill until the last of that worker's steps executes again."""
        cluster = self._cluster
        gates = self._occupy()
        group = cluster.processes[role].pid
        orphans = [run for run in gates if self._executions(run)[-1]["group"] == group]
        killed_at = time.monotonic()
        cluster.kill(role)
        deadline = killed_at + cluster.lease + _ALLOWANCE
        if not cluster.redis:  # How long an interpreter takes to start is the benchmark's matter.
            cluster.bring_up(role)
            deadline = time.monotonic() + _ALLOWANCE
        for gate in gates.values():
            gate.touch()
        self._finish(gates)
        seconds = max(self._executions(run)[-1]["time"] for run in orphans) - killed_at
        require(0 < seconds <= deadline - killed_at, "runs go on in time", (role, seconds))
        if cluster.redis:
            cluster.bring_up(role)
        return seconds

    def _restart(self, kill, start):
        """From the new start until the runs whose steps ended in the outage have completed.

        The outage outlasts a lease, and the other steps go on for more than a lease after it.
        """
        gates = self._occupy()
        early = dict(list(gates.items())[::2])
        kill()
        for gate in early.values():
            gate.touch()
        time.sleep(self._cluster.lease + 0.3)
        started_at = time.monotonic()
        start()
        self._finish(early)
        seconds = time.monotonic() - started_at
        time.sleep(self._cluster.lease + 0.3)
        for gate in gates.values():
            gate.touch()
        self._finish(gates)
        twice = [run for run in gates if len(self._executions(run)) != 1]
        require(not twice, "a restart repeats no step", twice)
        return seconds

    def _occupy(self):
        """Fill every slot, which also shows that each worker came through what went before."""
        gates = {}
        for _ in range(SLOTS * len(self._cluster.workers)):
            gate = self._cluster.folder / f"gate-{uuid.uuid4().hex}"
            gates[self._workload.submit([call("stamp", until=str(gate))])] = gate
        wait_for(lambda: all(map(self._executions, gates)), "every slot to take a run")
        return gates

    def _executions(self, run_id):
        return [entry for entry in self._cluster.executions() if entry["step"] == f"{run_id}:1"]

    def _finish(self, runs):
        wait_for(lambda: self._cluster.api.health() == 200, "/health to answer 200")
        for run_id in runs:
            self._cluster.api.completed({"runId": run_id})
