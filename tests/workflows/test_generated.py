"""Workflows made from a seed. One that is stopped at every step must end as an undisturbed one.

`WORKFLOW_SEEDS=1000` tries more of them.
"""

import asyncio
import os
import zlib
from collections import defaultdict
from random import Random

import pytest

from stepwell import Context, StepwellError, ToolError, Workflow, tool, workflow
from stepwell_store.protocol.messages import Claim, Progress, WriteEvent
from stepwell_worker.steps.claim import ClaimLost, HeldClaim
from stepwell_worker.writer.commits import Commits

SEEDS = int(os.environ.get("WORKFLOW_SEEDS", "10"))
AT_ONCE = 10
_LEAVES = {"call": 5, "step": 3, "fail": 1, "sleep": 2, "silence": 1}
_BRANCHES = {"sequence": 3, "if": 2, "gather": 3, "group": 3, "race": 3, "finally": 2, "catch": 2}
_CHILDREN = {"spawn": 2, "map": 2, "tolerant map": 2}


class Generator:
    """A node is a list: its kind, then a value or other nodes.

    Whatever takes real time stays out of concurrent branches, so a program has one right order.
    """

    def __init__(self, seed):
        self._chance = Random(seed)
        self.signals = 0

    def program(self):
        return ["sequence", *(["catch", self._node(3, True, True)] for _ in range(3))]

    def _node(self, depth, is_alone, is_top):
        chance, weights = self._chance, _LEAVES | {"signal": 2 * is_top}
        if depth and chance.random() < 0.8:
            weights = _BRANCHES | (_CHILDREN if is_alone else {})
        [kind] = chance.choices(list(weights), list(weights.values()))
        self.signals += kind == "signal"
        if kind == "sleep":
            return [kind, chance.choice([0, 0.01]) if is_alone else 0]
        if kind in _LEAVES or kind == "signal":
            return [kind, chance.choice("ab")]  # Few, so that many steps are alike.
        count = {"if": 3, "finally": 2, "catch": 1}.get(kind) or chance.randint(1, 3)
        is_alone &= kind not in ("gather", "group", "race")
        is_top &= kind not in _CHILDREN
        return [kind, *(self._node(depth - 1, is_alone, is_top) for _ in range(count))]


EXECUTED = defaultdict(set)
"""By top run: the file, step number and label of each execution."""


@tool
def note(ctx: Context, path: str, label: str, fails: bool = False) -> str:
    """Its result has its step's number and all that its workspace held."""
    number = ctx.step_id.rpartition(":")[2]
    EXECUTED[ctx.metadata["top"]].add((path, number, label))
    seen = "".join(ctx.artifacts.read(file.path).text for file in ctx.artifacts.list())
    text, before = f"{label}{number}:{zlib.crc32(seen.encode()):x} ", ctx.artifacts.read(path)
    ctx.artifacts.write(path, (before.text if before else "") + text)
    if fails:
        raise ToolError(text)
    return text


@workflow
async def generated(wf: Workflow, node: list, path: str = "top"):
    if path == "top":
        await wf.receive("start")
    return await Interpreter(wf, path).run(node)


class Interpreter:
    def __init__(self, wf, path):
        self._wf, self._path, self._children = wf, path, 0

    async def run(self, node):
        wf, path, run = self._wf, self._path, self.run
        match node:
            case ["call" | "fail" as kind, label]:
                return await wf.call(note, path=path, label=label, fails=kind == "fail")
            case ["step", label]:
                return await wf.step(label, lambda ctx: note(ctx, path, label))
            case ["sleep", seconds]:
                return await wf.sleep(seconds)
            case ["signal", _]:
                return await wf.receive("note")
            case ["silence", name]:
                return await wf.receive(name, timeout=0)
            case ["sequence", *parts]:
                return [await run(part) for part in parts]
            case ["if", test, *branches]:
                value = await run(test)
                return [value, await run(branches[zlib.crc32(repr(value).encode()) % 2])]
            case ["catch", part]:
                try:
                    return await run(part)
                except (StepwellError, TimeoutError, ExceptionGroup) as error:
                    return _shown(error)
            case ["finally", part, last]:
                try:
                    return await run(part)
                finally:
                    await run(last)
            case ["gather", *parts]:
                return _shown(await asyncio.gather(*map(run, parts), return_exceptions=True))
            case ["group", *parts]:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(run(part)) for part in parts]
                return [task.result() for task in tasks]
            case ["race", *parts]:
                tasks = [asyncio.create_task(run(part)) for part in parts]
                try:
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for task in tasks:
                        task.cancel()
                    endings = await asyncio.gather(*tasks, return_exceptions=True)
                return _shown(endings)
            case ["spawn", *parts]:
                children = [await wf.spawn(generated, **self._child(part)) for part in parts]
                results = (child.result() for child in children)
                return _shown(await asyncio.gather(*results, return_exceptions=True))
            case [kind, *parts]:
                every, tolerates = map(self._child, parts), kind == "tolerant map"
                return _shown(await wf.map(generated, every, 2, return_exceptions=tolerates))

    def _child(self, node):
        self._children += 1
        return {"node": node, "path": f"{self._path}.{self._children}"}


def _shown(value):
    if isinstance(value, BaseExceptionGroup):
        return _shown(list(value.exceptions))
    if isinstance(value, list):
        return [_shown(each) for each in value]
    if isinstance(value, StepwellError):
        return value.message
    return type(value).__name__ if isinstance(value, BaseException) else value


@pytest.fixture
def stops(monkeypatch):
    """A run marked `stopped` loses its worker before each step commits, and again just after."""
    send, stops, lost = HeldClaim.send, set(), []

    def stop(claim, step_id, moment):
        stops.add((step_id, moment))
        lost.append(claim.token)
        send(claim, "writes", Claim(claim.token, claim.queue))  # Wakes the writer, and is fenced.
        claim.void.set()
        raise ClaimLost

    def send_and_stop(claim, inbox, body):
        if not (isinstance(body, WriteEvent) and claim.grant.metadata["stopped"]):
            return send(claim, inbox, body)
        if body.outcome and (body.step_id, "before") not in stops:
            stop(claim, body.step_id, "before")
        answer = send(claim, inbox, body)
        if body.outcome or isinstance(answer, Progress):
            stop(claim, body.step_id, "after")
        return answer

    monkeypatch.setattr(HeldClaim, "send", send_and_stop)
    monkeypatch.setattr(Commits, "_lapsed", lambda _: [lost.pop() for _ in range(len(lost))])
    return stops


def start(client, seed, stopped):
    generator, top = Generator(seed), f"{seed} {stopped}"
    run = client.runs.create(
        workflow=generated,
        arguments={"node": generator.program()},
        metadata={"top": top, "stopped": stopped},
    )
    for number in range(generator.signals):
        client.runs.signal(run.id, "note", number, files={"sent": str(number)})
    client.runs.signal(run.id, "start")
    return run


def ending(engine, run):
    output = engine.output(run)
    steps = [
        (event.type, event.payload["stepId"].rpartition(":")[2])
        for event in engine.client.runs.events(run.id, follow=False)
        if event.type in ("tool.call", "tool.result", "signal.received", "child.started")
    ]
    return output, engine.files(run), steps, EXECUTED.pop(run.metadata["top"], None)


# A dropped workflow's `finally` can make a coroutine or await a task, and neither will run.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("first", range(0, SEEDS, AT_ONCE))
def test_a_workflow_that_is_stopped_at_every_step_ends_the_same(engine, stops, first):
    client = engine.start(generated, note, concurrency=16)
    seeds = range(first, first + AT_ONCE)
    pairs = {seed: (start(client, seed, False), start(client, seed, True)) for seed in seeds}
    for seed, (plain, stopped) in pairs.items():
        expected = ending(engine, plain)
        assert ending(engine, stopped) == expected, f"seed {seed}: {Generator(seed).program()}"
        assert all(
            (f"{stopped.id}:{number}", "before") in stops
            for kind, number in expected[2]
            if kind != "signal.received"
        )
