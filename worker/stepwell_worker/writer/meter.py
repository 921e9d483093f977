"""Counting what has been committed, and logging the runs that failed."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import Counter, Histogram, Metric, generate_latest

from stepwell_store.apply.applier import Commit
from stepwell_store.apply.batch import Charge
from stepwell_store.db.database import Connection, DatabaseError
from stepwell_store.db.documents import UNREADABLE
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import (
    Claim,
    Fail,
    Grant,
    Progress,
    Receipt,
    Request,
    TryAgain,
    WriteEvent,
)
from stepwell_store.read import load, runs, usage

log = logging.getLogger("stepwell.writer")

_STEP_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)
_COMMIT_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_MODEL_LABELS = 100
_TOKEN_KINDS = [column.removesuffix("_tokens") for column in usage.TOKENS]


@dataclass(slots=True)
class _Attempt:
    """Where a live claim is. An event for an earlier step is a copy, and counts nothing."""

    run_id: str
    step: int
    since: float | None
    """Unknown if it began before this writer did."""


class Meter:
    """The writer's metrics. They are in no registry, which belongs to the host program."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._attempts = {
            token: _Attempt(run_id, step, None) for token, run_id, step in load.claimed_steps(db)
        }
        steps = _counter("steps", "Attempts at steps.", "outcome")
        self._steps = {name: steps.labels(name) for name in ("succeeded", "failed", "retried")}
        self._lapsed_leases = _counter("lapsed_leases", "Claims taken from a silent worker.")
        self.failed_commits = _counter("failed_commits", "Batches that could not be written.")
        self.streamed_bytes = _counter("streamed_bytes", "Bytes of streamed files received.")
        self.saved_bytes = _counter("packing_saved_bytes", "Bytes that packing has saved.")
        self._step = _histogram("step_seconds", "An attempt, up to its commit.", _STEP_SECONDS)
        self._commit = _histogram(
            "commit_seconds", "Applying and syncing a batch.", _COMMIT_SECONDS
        )
        self._batch = _histogram("batch_requests", "Requests in one commit.", _BATCH_SIZES)
        self._models: set[str] = set()
        self._requests = _counter("model_requests", "Recorded requests to models.", "model")
        self._tokens = _counter("model_tokens", "Tokens of those requests.", "model", "kind")
        self._compactions = _counter("compactions", "Times that a conversation was shortened.")
        self._all = (
            *(steps, self._lapsed_leases, self.failed_commits, self._step, self._commit),
            *(self._batch, self.streamed_bytes, self.saved_bytes),
            *(self._requests, self._tokens, self._compactions),
        )

    def exposition(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for each in self._all:
            for family in each.collect():
                family.samples = [s for s in family.samples if not s.name.endswith("_created")]
                yield family

    def record(
        self, requests: Sequence[Request], lapsed: Sequence[str], commit: Commit, started: float
    ) -> None:
        now = time.monotonic()
        if requests:
            self._commit.observe(now - started)
            self._batch.observe(len(requests))
        outcomes: list[str] = []
        for request, answer in zip(requests, commit.answers, strict=True):
            body = request.body
            if isinstance(body, WriteEvent) and isinstance(answer, Receipt | Progress):
                self._event(body, now, outcomes)
            elif isinstance(body, Claim) and isinstance(answer, Grant):
                self._attempts.setdefault(body.token, _Attempt(answer.run_id, answer.step, now))
        for outcome in set(outcomes):
            self._steps[outcome].inc(outcomes.count(outcome))
        for token, is_live in commit.effects.claims.items():
            if not is_live and (attempt := self._attempts.pop(token, None)) and token in lapsed:
                self._lapse(attempt)
        for charge in commit.effects.charges:
            self._charge(charge)
        if commit.effects.compactions:
            self._compactions.inc(commit.effects.compactions)

    def _charge(self, charge: Charge) -> None:
        if len(self._models) < _MODEL_LABELS:  # Users' own agents may name any number of them.
            self._models.add(charge.model)
        model = charge.model if charge.model in self._models else "other"
        self._requests.labels(model).inc()
        for kind, tokens in zip(_TOKEN_KINDS, charge.tokens, strict=True):
            self._tokens.labels(model, kind).inc(tokens)

    def _event(self, event: WriteEvent, now: float, outcomes: list[str]) -> None:
        attempt, then = self._attempts.get(event.token), event.then
        step = int(event.step_id.rpartition(":")[2])  # The waits that were settled took some.
        if attempt is None or step < attempt.step:
            return
        if event.outcome:
            outcome = "failed" if event.outcome.error else "succeeded"
        elif isinstance(then, TryAgain | Fail):
            outcome = "failed" if isinstance(then, Fail) else "retried"
        else:
            return
        outcomes.append(outcome)
        if attempt.since is not None:
            self._step.observe(now - attempt.since)
        attempt.step, attempt.since = step + 1, now
        if isinstance(then, Fail):
            self._log_if_failed(attempt.run_id)

    def _lapse(self, attempt: _Attempt) -> None:
        self._lapsed_leases.inc()
        if self._log_if_failed(attempt.run_id):
            self._steps["failed"].inc()

    def _log_if_failed(self, run_id: str) -> bool:
        with suppress(StepwellError, DatabaseError, *UNREADABLE):  # It may be deleted, or damaged.
            if error := runs.get(self._db, run_id)["error"]:
                fields = {"run": run_id, "step": error["stepId"], "code": error["code"]}
                log.warning("run.failed", extra={"fields": fields | {"error": error["message"]}})
                return True
        return False


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"stepwell_{name}", meaning, labels, registry=None)


def _histogram(name: str, meaning: str, buckets: Sequence[float]) -> Histogram:
    return Histogram(f"stepwell_{name}", meaning, buckets=buckets, registry=None)
