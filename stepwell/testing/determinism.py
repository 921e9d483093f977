"""Replaying a run that has ended, more strictly than a worker, which allows for changed code."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

from stepwell.testing.engine import Engine, unwind
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import Complete, Fail, Journal, JournalEntry, ReadJournal
from stepwell_store.read import journal, runs
from stepwell_worker.plans.workflow import watch
from stepwell_worker.plans.workflow.api import Workflow
from stepwell_worker.plans.workflow.asks import Key, summary
from stepwell_worker.plans.workflow.instance import Instance, RunInfo
from stepwell_worker.plans.workflow.replay import Replay
from stepwell_worker.process.fibers import Interrupted
from stepwell_worker.steps.execution import Executor
from stepwell_worker.tools import workflows


def check(engine: Engine, executor: Executor, run_id: str, metadata: JsonObject) -> None:
    """Raises `AssertionError` unless a workflow's body does again what it did."""
    run = engine.read(runs.get, run_id)
    if run["name"] in engine.toolkit.registry.workflows:
        _Check(engine, run, metadata).run(executor)


class _Check:
    def __init__(self, engine: Engine, run: JsonObject, metadata: JsonObject) -> None:
        self._engine = engine
        self._run = run
        self._watch = watch.Watch()
        page = engine.read(journal.page, ReadJournal(run["runId"], 1, with_request=True))
        self._arguments = (page.request or {}).get("arguments") or {}
        info = RunInfo(run["runId"], run["threadId"], metadata, page.started_at, run["tenant"])
        self._instance = Instance(info, engine.toolkit.registry)

    def run(self, executor: Executor) -> None:
        try:
            executor.run_watched(self._replay, self._watch.may_go_on)
        except Interrupted:
            self._watch.stop()
            self._differs(f"It ended at first, and the replay blocks in {self._watch.place}")
        finally:
            unwind(executor, self._instance)

    def journal(self, first: int) -> Journal:
        return self._engine.read(journal.page, ReadJournal(self._run["runId"], first))

    def endings(self, step: int) -> list[JsonObject]:
        endings: list[JsonObject] = []
        after: int | None = 0
        while after is not None:
            page = self._engine.read(journal.results, self._run["runId"], step, after)
            endings, after = endings + page.endings, page.next_after
        return endings

    def in_body(self, turn: Callable[[], None]) -> None:
        self._watch.in_body(turn)

    def _entries(self) -> Iterator[JournalEntry]:
        first = 1
        while entries := self.journal(first).entries:
            yield from entries
            first = entries[-1].number + 1

    def _replay(self) -> None:
        instance, entries = self._instance, list(self._entries())
        is_completed = self._run["status"] == "completed"
        if not (entries or is_completed):
            return
        replay = Replay(instance)
        declared = instance.registry.workflow(self._run["name"])
        body = partial(workflows.start, declared, Workflow(instance), self._arguments)
        self.in_body(partial(instance.start, body))
        for entry in entries:
            if entry.name is None:  # Its error failed the run.
                continue
            key = entry.name, entry.arguments
            if instance.ending or not (ask := instance.asks.find(key, entry.ordinal)):
                self._differs(f"Its step {entry.number} was {_named(key)}, but {self._doing()}")
            replay.give(self, ask, entry)
        ending, output = instance.ending, summary(self._run["output"])
        if is_completed and not (isinstance(ending, Complete) and summary(ending.output) == output):
            self._differs(f"It returned {output}, but {self._doing()}")

    def _doing(self) -> str:
        asks, ending = self._instance.asks, self._instance.ending
        if isinstance(ending, Complete):
            return f"a replay returns {summary(ending.output)}"
        if isinstance(ending, Fail):
            return f"a replay fails with {ending.error.message.removesuffix('.')}"
        return f"a replay asks for {_named((asks.next_step() or asks.waits()[0]).key)}"

    def _differs(self, how: str) -> NoReturn:
        raise AssertionError(
            f"The workflow {self._run['name']} is not deterministic. {how}. Use wf.now() and "
            "wf.random, read all else that may change in a step, and use only what a step returns."
        ) from None


def _named(key: Key) -> str:
    name, arguments = key
    return name if arguments in ("", "null") else f"{name} with {arguments}"
