"""The faults. Each gives whether it struck, and leaves every process running again."""

import contextlib
import os
import random
import signal
import time
from functools import partial

import redis

from tests.support.waiting import wait_for


class Strike:
    """One fault, with dice of its own, so that a seed fixes its target and its length."""

    def __init__(self, cluster, workload, seed):
        self.cluster = cluster
        self.workload = workload
        self.chance = random.Random(seed)

    def kill(self, *roles):
        role = self.chance.choice(roles or self.cluster.workers)
        with self.cluster.alone_with(role):
            self.cluster.kill(role)
            time.sleep(self.chance.uniform(0, 0.5))
            self.cluster.bring_up(role)
        return True

    def kill_child(self):
        role = self.chance.choice(self.cluster.workers)
        with self.cluster.alone_with(role):
            return bool(self._signal_child(role, signal.SIGKILL))

    def freeze_child(self):
        """Its supervisor stays awake, as when a tool holds the interpreter's lock."""
        role = self.chance.choice(self.cluster.workers)
        with self.cluster.alone_with(role):
            if child := self._signal_child(role, signal.SIGSTOP):
                time.sleep(self.cluster.lease + self.chance.uniform(0.3, 1))
                with contextlib.suppress(ProcessLookupError):  # It was dying of an earlier fault.
                    os.kill(child, signal.SIGCONT)
        return bool(child)

    def _signal_child(self, role, number):
        """Gives the process's ID, if one of this role's has lately executed a step."""
        parent = self.cluster.processes[role].pid
        recent = [e["pid"] for e in self.cluster.executions()[-5:] if e["group"] == parent]
        with contextlib.suppress(ProcessLookupError):
            if recent and os.getpgid(recent[-1]) == parent:
                assert recent[-1] != parent, f"{role} executed a tool in its own process"
                os.kill(recent[-1], number)
                return recent[-1]
        return None

    def kill_redis(self):
        with self.cluster.alone_with("redis"):
            self.cluster.redis.kill()
            time.sleep(self.chance.uniform(0, 1.5))
            self.cluster.redis.start()
        return True

    def kill_all(self):
        cluster = self.cluster
        with cluster.alone_with("redis", *cluster.roles):
            for role in cluster.roles:
                cluster.processes[role].signal(signal.SIGKILL, group=True)
            if cluster.redis:
                cluster.redis.kill()
                cluster.redis.start()
            for role in cluster.roles:
                cluster.kill(role)
            cluster.bring_up(*cluster.roles)
        return True

    def freeze(self, *roles):
        role = self.chance.choice(roles or self.cluster.workers)
        with self.cluster.alone_with(role):
            self.cluster.processes[role].signal(signal.SIGSTOP, group=True)
            time.sleep(self.cluster.lease + self.chance.uniform(0.3, 1))
            self.cluster.processes[role].signal(signal.SIGCONT, group=True)
        return True

    def stop_worker(self):
        role = self.chance.choice(self.cluster.workers)
        with self.cluster.alone_with(role):
            status = self.cluster.stop(role)
            assert status == 0, f"{role} exited with {status}:\n{self.cluster.log(role)[-3000:]}"
            self.cluster.kill(role)
            self.cluster.bring_up(role)
        return True

    def empty_redis(self):
        with self.cluster.alone_with("redis"), redis.Redis.from_url(self.cluster.broker) as client:
            return client.flushall()

    def cut_off(self):
        role = self.chance.choice(self.cluster.roles)
        proxy = self.cluster.proxies[role]
        with self.cluster.alone_with(role):
            self.chance.choice([proxy.refuse, proxy.stall])()
            time.sleep(self.chance.uniform(0.2, self.cluster.lease + 1))
            proxy.heal()
        return True

    def freeze_storage(self):
        server = self.cluster.storage.server
        with self.cluster.alone_with("storage"):
            server.freeze()
            time.sleep(self.chance.choice([1, 3, 5, 11]))  # A request has ten seconds.
            server.thaw()
        return True

    def cut_off_storage(self):
        """A request may have taken effect, and only its answer be lost."""
        proxy = self.cluster.storage.proxy
        with self.cluster.alone_with("storage"):
            proxy.stall()
            time.sleep(self.chance.uniform(0, 0.5))
            proxy.refuse()
            time.sleep(self.chance.uniform(0.2, 3))
            proxy.heal()
        return True

    def move_clock(self):
        """Forward or back, and then perhaps to the right time again."""
        with self.cluster.alone_with("clock"):
            seconds = self.chance.choice([3, 40, 3600, 400 * 86_400])
            self.cluster.set_clock(self.chance.choice([-seconds, seconds]))
            time.sleep(self.chance.uniform(0.1, 1.5))
            if self.chance.random() < 0.5:
                self.cluster.set_clock(0)
        return True

    def disturb(self, action, message):
        seconds = self.chance.random() ** 3 * (self.cluster.lease + 1)  # Mostly short.
        order = self.cluster.armed / f"{message}_{action}_{seconds}"
        order.touch()
        wait_for(
            lambda: self.workload.is_abandoned or not order.exists(), f"any {message} to be sent"
        )
        return True

    def cancel(self):
        runs = sorted(self.workload.in_flight.copy() - self.workload.cancelled)
        return bool(runs) and self.workload.cancel(self.chance.choice(runs))

    def resume(self):
        try:
            run_id = self.workload.failed.pop()
        except IndexError:
            return False
        return self.workload.resume(run_id)


_LIGHT = {
    f"{action}-{message}": partial(Strike.disturb, action=action, message=message)
    for action in ("drop", "repeat", "delay", "reorder")
    for message in ("event", "receipt", "requests", "replies")
} | {
    "fail-commit": partial(Strike.disturb, action="fail", message="commit"),
    "refuse-commit": partial(Strike.disturb, action="refuse", message="commit"),
    "cancel": Strike.cancel,
    "resume": Strike.resume,
    "move-clock": Strike.move_clock,
}

OF_TRANSFERS = {
    f"{action}-{message}": partial(Strike.disturb, action=action, message=message)
    for action, message in [
        *((action, "piece") for action in ("drop", "repeat", "delay", "reorder")),
        *(("fail", commit) for commit in ("upload", "packing", "sweep")),
    ]
}

OF_STORAGE = {"freeze-storage": Strike.freeze_storage, "cut-off-storage": Strike.cut_off_storage}

_HEAVY = {
    "embedded": {
        "kill-all": Strike.kill_all,
        "kill-child": Strike.kill_child,
        "freeze-all": Strike.freeze,
        "freeze-child": Strike.freeze_child,
        "stop-worker": Strike.stop_worker,
    },
    "distributed": {
        "kill-worker": Strike.kill,
        "kill-child": Strike.kill_child,
        "kill-writer": lambda strike: strike.kill("writer"),
        "kill-api": lambda strike: strike.kill("api"),
        "kill-redis": Strike.kill_redis,
        "kill-all": Strike.kill_all,
        "freeze-worker": Strike.freeze,
        "freeze-child": Strike.freeze_child,
        "freeze-writer": lambda strike: strike.freeze("writer"),
        "stop-worker": Strike.stop_worker,
        "empty-redis": Strike.empty_redis,
        "cut-off": Strike.cut_off,
    },
}


def kinds(mode):
    return _HEAVY[mode] | _LIGHT | OF_TRANSFERS


def deck(mode):
    """Every kind: twice, if it takes no process away and need not wait for a transfer."""
    return [*_HEAVY[mode], *_LIGHT, *_LIGHT, *OF_TRANSFERS]


def deal(cards, count, seed):
    """`count` kinds from shuffled decks, so that none is left out by chance."""
    chance, dealt = random.Random(seed), []
    while len(dealt) < count:
        dealt += chance.sample(cards, len(cards))
    return dealt[:count]
