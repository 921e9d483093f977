"""The spans of runs. The writer makes them, since it alone sees every end, such as a timeout."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stepwell_store.apply.batch import RunEnd
from stepwell_store.db.database import Connection
from stepwell_store.protocol import clock
from stepwell_store.read import traces
from stepwell_worker.process import tracing

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

log = logging.getLogger("stepwell.writer")

_MOST_WAITING = 100_000
_SLICE_SECONDS = 0.01
_CLOSING_SECONDS = 2
_NANOSECONDS = 10**9 // clock.SECOND


class RunSpans:
    """Makes them a slice at a time between commits: one cancel may end thousands of runs."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._waiting: deque[RunEnd] = deque(maxlen=_MOST_WAITING)

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, ends: Sequence[RunEnd]) -> None:
        if ends and tracing.provider():
            self._waiting.extend(ends)

    def emit_some(self, seconds: float = _SLICE_SECONDS) -> None:
        stop = time.monotonic() + seconds
        while self._waiting and time.monotonic() < stop:
            end = self._waiting.popleft()
            try:
                run = traces.find(self._db, end.run_id, end.sequence)
                if run and (tracer := tracing.tracer()):
                    _emit(tracer, end, run)
            except Exception:  # A span is not worth holding up commits for.
                log.exception("span.lost", extra={"fields": {"run": end.run_id}})

    def close(self) -> None:
        self.emit_some(_CLOSING_SECONDS)
        tracing.flush()


def _emit(tracer: "Tracer", end: RunEnd, run: traces.Traced) -> None:
    family = tracing.Family(run.root_id, run.traceparent)
    own = tracing.of_run(end.run_id, family)
    operation = "invoke_workflow" if run.workflow or run.is_script else "invoke_agent"
    name = f"{operation} {run.workflow}" if run.workflow else operation
    attributes = tracing.present(
        {
            "gen_ai.operation.name": operation,
            "gen_ai.workflow.name": run.workflow,
            "gen_ai.conversation.id": run.thread_id,
            "stepwell.run.id": end.run_id,
            "stepwell.run.status": str(end.status),
            "stepwell.tenant": run.tenant,
        }
    )
    start = (run.resumed_at or run.created_at) * _NANOSECONDS
    if run.resumed_at:  # Its own span was sent when it first failed, and cannot be changed.
        span = tracer.start_span(name, tracing.under(own), attributes=attributes, start_time=start)
    else:
        above = tracing.of_run(run.parent_id, family) if run.parent_id else None
        context = tracing.under(above or tracing.submitter(family))
        with tracing.with_ids(own):
            span = tracer.start_span(name, context, attributes=attributes, start_time=start)
    if end.code:
        tracing.mark_failed(span, end.code)
    span.end(max(end.at * _NANOSECONDS, start))
