"""Bringing a workflow's function up to date with its run's journal."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import Failure, Journal, JournalEntry, Wait, step_id
from stepwell_worker.plans.workflow.asks import Ask, CallFunction, Key, summary
from stepwell_worker.plans.workflow.instance import Instance


class Source(Protocol):
    def journal(self, first: int) -> Journal: ...

    def endings(self, step: int) -> list[JsonObject]:
        """Those of the children that a step started."""

    def in_body(self, turn: Callable[[], None]) -> None:
        """Give the function a turn, and keep watch."""


class Replay:
    """Gives recorded steps back in their recorded order.

    One that the function does not ask for is kept by number, in case changed code asks later.
    """

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.last = self.last_at = 0
        """The last step that it has seen. Its date tells it from one that a restore undid."""
        self.in_flight: Key | None = None
        """The current step, if it has ever begun."""
        self.last_was_failed_wait = False
        self._unused: dict[Key, deque[int]] = {}
        self._unused_names: Counter[str] = Counter()
        self._skipped: defaultdict[Key, deque[int]] = defaultdict(deque)
        self._matches: list[tuple[int, Key]] = []
        """A heap of unused steps that may have been asked for."""
        self._page: dict[int, JournalEntry] = {}
        self.has_history = False
        """Whether it has met a step that was skipped, or recorded by an earlier execution."""

    def catch_up(self, source: Source, page: Journal, current: int) -> None:
        """Up to the step `current`, starting with `page`."""
        while True:
            for entry in page.entries:
                if entry.number > self.last:
                    self._load(entry)
            self._page = {entry.number: entry for entry in page.entries}
            self._give_matches(source)
            if self.last >= current - 1 or self.instance.ending:
                break
            page = source.journal(self.last + 1)
        self.last_was_failed_wait &= self.last == current - 1
        self._page, call = {}, page.in_flight
        self.in_flight = None if call is None else (call["toolName"], summary(call["arguments"]))

    def give(self, source: Source, ask: Ask | None, entry: JournalEntry) -> None:
        """A step that is settled now. One that is skipped has no `ask`."""
        self.in_flight = None
        self._note(entry)
        if ask:
            self._answer(source, ask, entry)
        if ask and self._matches:
            self._give_matches(source)
            self._page = {}

    def first_number(self, ask: Ask) -> int | None:
        """The number under which this step was in flight when the code changed."""
        numbers = self._skipped.get(ask.key)
        return numbers[0] if numbers else None

    def divergence(self, ask: Ask) -> Failure | None:
        name, arguments = ask.key
        if not self._unused_names.get(name):
            return None
        if isinstance(ask.action, CallFunction) and ask.action.may_be_left_out:
            return None
        number, recorded = min((n[0], key[1]) for key, n in self._unused.items() if key[0] == name)
        return Failure(
            Code.WORKFLOW_DIVERGED,
            f"The workflow asks for {name} with {arguments}, but its step "
            f"{step_id(self.instance.run.run_id, number)} had {recorded}. Restore the code or give "
            "the changed step a new name, then resume the run.",
        )

    def _note(self, entry: JournalEntry) -> bool:
        """Whether it has an ending to give."""
        self.last, self.last_at, self.last_was_failed_wait = entry.number, entry.at, False
        if entry.name is None:
            return False
        key = entry.name, entry.arguments
        if entry.ending.get("skipped"):
            self._skipped[key].append(entry.number)
            self.has_history = True
            return False
        if self.has_history and (numbers := self._skipped.get(key)):
            numbers.popleft()
        return True

    def _load(self, entry: JournalEntry) -> None:
        if self._note(entry) and entry.name:
            key = entry.name, entry.arguments
            self._unused.setdefault(key, deque()).append(entry.number)
            self._unused_names[entry.name] += 1
            self.has_history, self.instance.asks.on_add = True, self._offer
            if self.instance.asks.find(key):
                self._offer(key)

    def _offer(self, key: Key) -> None:
        if numbers := self._unused.get(key):
            heapq.heappush(self._matches, (numbers[0], key))

    def _give_matches(self, source: Source) -> None:
        asks = self.instance.asks
        while self._matches and not self.instance.ending:
            number, key = heapq.heappop(self._matches)
            numbers = self._unused.get(key)
            if not (numbers and numbers[0] == number and asks.find(key)):
                continue
            numbers.popleft()
            self._unused_names[key[0]] -= 1
            if not numbers:
                del self._unused[key]
            self._offer(key)
            if number not in self._page:
                self._page = {each.number: each for each in source.journal(number).entries}
            entry = self._page[number]
            ask = asks.find(key, entry.ordinal)
            assert ask
            self._answer(source, ask, entry)

    def _answer(self, source: Source, ask: Ask, entry: JournalEntry) -> None:
        ending, wait = entry.ending, ask.action
        if not isinstance(wait, Wait):
            source.in_body(partial(self.instance.answer, ask, ending, entry.at))
            self.last_was_failed_wait = False
            return
        has_failed = "error" in ending or "timedOut" in ending
        if wait.type == "children" and not has_failed:
            endings = source.endings(int(wait.subject))
            for index, error in ending["result"].items():  # Those that could not be merged.
                endings[int(index)] = {"error": error}
            ending = {"result": endings}
        source.in_body(partial(self.instance.answer, ask, ending, entry.at))
        if wait.type == "sleep":  # It may be an `asyncio.timeout`'s.
            has_failed = self.instance.has_timed_out
        self.last_was_failed_wait = entry.number == self.last and has_failed
