"""All that a user chooses, from a seed."""

import random
import string
import unicodedata
from dataclasses import dataclass

from tests.support.steps import call

PRIORITIES = ("high", "normal", "low")
_WORDS = ("slow", "batch", "GPU", "vendor", "run", "name", "queue", "celery", "writes", "null", "0")
_NAME = string.ascii_letters + string.digits + "_-"
_TEXT = _NAME + " .%#?&+'\"*[]{}:;=éßЖ中🙂"

_TOOL = """
@tool(name={name!r}, queue={queue!r}, retries={retries})
{keyword} tool_{number}(ctx: Context, path: str, size: int, fails: int, waits: list[float]) -> int:
    return work(ctx, path, size, fails, waits)
"""
_WORK = '''
from stepwell import Context, Retry, tool

def work(ctx, path, size, fails, waits):
    """Asks to wait for each of `waits`, then raises `fails` times, then succeeds."""
    ctx.artifacts.write(path, ctx.step_id.ljust(size, "."))
    if ctx.attempt <= len(waits):
        raise Retry(after=waits[ctx.attempt - 1])
    if ctx.attempt <= len(waits) + fails:
        raise ConnectionError("Not yet.")
    return ctx.attempt
'''


@dataclass(frozen=True)
class Tool:
    name: str
    queue: str
    retries: int
    is_async: bool


class Scenario:
    def __init__(self, seed, mode):
        chance = self._chance = random.Random(f"{seed}/{mode}")
        others = sorted({self._name(".") for _ in range(chance.randint(4, 7))} - {"default"})
        self.served = ["default", *chance.sample(others, len(others) - chance.choice([0, 1, 1]))]
        queues = ["default", "default", *others]
        self.tools = [
            Tool(f"{self._name()[:60]}{n}", queue, chance.randint(0, 1), chance.random() < 0.3)
            for n, queue in enumerate(queues)
        ]
        self.namespace = f"n{chance.getrandbits(32):x}{self._name('.')[:40]}"
        self.workers = self._workers(mode)
        self.settings = (
            f"[runs]\nlease_seconds = {chance.choice([7.5, 10, 600])}\n"
            f"[artifacts]\nmax_write_bytes = {chance.choice([5000, 2**20, 2**23])}\n"
            f"[events]\nstream_bytes = {chance.choice([2**10, 2**17, 2**26])}\n"
        )
        self._made = 0

    def source(self):
        return _WORK + "".join(
            _TOOL.format(number=n, keyword="async def" if tool.is_async else "def", **vars(tool))
            for n, tool in enumerate(self.tools)
        )

    def wave(self, count):
        """New threads' IDs, and requests for runs."""
        chance, self._made = self._chance, self._made + 1
        threads = [f"{self._made}-{n}{self._text()}!" for n in range(chance.randint(2, 5))]
        return threads, [
            {
                "script": [self._step() for _ in range(chance.randint(1, 3))],
                "threadId": chance.choice(threads) if chance.random() < 0.25 else None,
                "priority": chance.choice([*PRIORITIES, "normal", "normal"]),
            }
            for _ in range(count)
        ]

    def _workers(self, mode):
        """Each one's flags. Together they take the queues that are served."""
        chance = self._chance
        shares = [[] for _ in range(1 if mode == "embedded" else 2)]
        for number, queue in enumerate(self.served):
            for share in (shares[number % len(shares)], chance.choice(shares)):
                share.append(queue)
        pools = ["threads"] if mode == "embedded" else ["threads", "supervised", "prefork"]
        flags = []
        for share in shares:
            pool = chance.choice(pools)
            slots = chance.choice([1, 2] if pool == "prefork" else [1, 2, 3, 64])
            flags.append([f"--queues={','.join(share)}", "--pool", pool, "--concurrency", slots])
        return flags

    def _step(self):
        chance = self._chance
        folders = [f"d-{self._text()}" for _ in range(chance.randint(0, 2))]
        return call(
            chance.choice(self.tools).name,
            path=unicodedata.normalize("NFC", "/".join([*folders, f"f-{self._text()}"])),
            size=chance.choice([0, 300, 5000]),
            fails=int(chance.random() < 0.08),
            waits=[chance.choice([0, 0.001, 0.05]) for _ in range(chance.choice([0, 0, 0, 1, 3]))],
        )

    def _name(self, more=""):
        chance = self._chance
        if chance.random() < 0.5:
            return chance.choice(_WORDS)
        return "".join(chance.choices(_NAME + more * 8, k=chance.choice([1, 2, 8, 64])))

    def _text(self):
        return "".join(self._chance.choices(_TEXT, k=self._chance.randint(2, 12)))
