"""The OpenTelemetry tracer, if the process has an SDK, and the IDs of runs' spans.

A run's span is made by the writer when the run ends, and workers name it as a parent long before.
So its IDs are derived from what both know. Only an SDK's set-up imports OpenTelemetry.
"""

import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, SpanContext, Tracer

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_FLUSH_MILLISECONDS = 5000


class Family(NamedTuple):
    """A run with all that is below it, which share a trace."""

    root_id: str
    traceparent: str | None


def provider() -> Any:
    """None unless an SDK is set up."""
    trace = sys.modules.get("opentelemetry.trace")
    if not hasattr(trace, "get_tracer_provider") or trace is None:  # It may be half imported.
        return None
    found = trace.get_tracer_provider()
    is_idle = isinstance(found, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_idle else found


def flush() -> None:
    if force_flush := getattr(provider(), "force_flush", None):
        force_flush(_FLUSH_MILLISECONDS)


class _Ids:
    """Wraps the `id_generator` of an SDK's tracer, since the API cannot give a span its IDs."""

    def __init__(self, usual: Any) -> None:
        self._usual = usual

    def generate_span_id(self) -> int:
        return int(ids.span_id if (ids := _wanted.get()) else self._usual.generate_span_id())

    def generate_trace_id(self) -> int:
        return int(ids.trace_id if (ids := _wanted.get()) else self._usual.generate_trace_id())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)


_wanted: ContextVar["SpanContext | None"] = ContextVar("stepwell_span_ids", default=None)
_tracer: tuple[object, "Tracer"] | None = None


def tracer() -> "Tracer | None":
    global _tracer
    if (sdk := provider()) is None:
        return None
    if _tracer is None or _tracer[0] is not sdk:
        made = sdk.get_tracer("stepwell")
        if usual := getattr(made, "id_generator", None):
            made.id_generator = _Ids(usual)
        _tracer = sdk, made
    return _tracer[1]


@contextmanager
def with_ids(wanted: "SpanContext") -> Iterator[None]:
    """For the span that `tracer()` starts in the block."""
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def submitter(family: Family) -> "SpanContext | None":
    from opentelemetry.trace import SpanContext, TraceFlags

    if not (parts := _TRACEPARENT.fullmatch(family.traceparent or "")):
        return None
    trace_id, span_id, flags = (int(parts[n], 16) for n in (1, 2, 3))
    found = SpanContext(trace_id, span_id, True, TraceFlags(flags))
    return found if found.is_valid else None


def of_run(run_id: str, family: Family) -> "SpanContext":
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanContext, TraceFlags

    span_id = _derived(f"span {run_id}", 8)
    if above := submitter(family):
        return SpanContext(above.trace_id, span_id, True, above.trace_flags)
    trace_id, is_sampled = _derived(f"trace {family.root_id}", 16), True
    if sampler := getattr(provider(), "sampler", None):  # A ratio goes by the trace's ID alone.
        is_sampled = sampler.should_sample(Context(), trace_id, "run").decision.is_sampled()
    return SpanContext(trace_id, span_id, True, TraceFlags(is_sampled))


def under(parent: "SpanContext | None") -> "Context":
    from opentelemetry.context import Context
    from opentelemetry.trace import NonRecordingSpan, set_span_in_context

    return set_span_in_context(NonRecordingSpan(parent), Context()) if parent else Context()


def present(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value not in (None, "")}


def mark_failed(span: "Span", code: str) -> None:
    """With no message, which may quote content."""
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", str(code))
    span.set_status(StatusCode.ERROR)


def _derived(name: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=size).digest()) or 1
