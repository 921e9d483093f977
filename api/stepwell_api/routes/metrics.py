"""Metrics for Prometheus. What cannot be learned now is left out, never shown as zero."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from starlette.responses import Response

from stepwell_api.backend.services import Backend
from stepwell_api.routing.answers import TEXT, answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_store.protocol.bus import Survey
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import DEFAULT_QUEUE
from stepwell_store.read.load import Load, Queue, measure


@Endpoint("GET /metrics", {200: answer("In Prometheus's text format.", TEXT, "text/plain")})
async def get_metrics(backend: Backend) -> Response:
    """Get metrics for Prometheus."""
    load = None
    with suppress(StepwellError):  # The database may not be there yet.
        load = await backend.read.shared("metrics", measure)
    survey, is_stalled = await backend.link.survey(), backend.link.stall() is not None
    storage_is_up = await asyncio.to_thread(backend.bucket.answers) if backend.bucket else None
    scrape = _Scrape(load, survey, backend.problem() is None, is_stalled, storage_is_up)
    of_writer = (survey and survey.metrics) or b""
    return Response(generate_latest(scrape) + of_writer, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Scrape:
    load: Load | None
    survey: Survey | None
    is_accepting: bool
    is_stalled: bool
    storage_is_up: bool | None

    def collect(self) -> Iterator[Metric]:
        load, survey = self.load, self.survey
        yield _gauge("accepting", "1 if a run can be accepted.", self.is_accepting)
        yield _gauge("stalled", "1 if the writer has found that work has stopped.", self.is_stalled)
        yield _gauge("broker_up", "1 if the broker answered.", survey is not None)
        if self.storage_is_up is not None:
            yield _gauge("storage_up", "1 if the object store answered.", self.storage_is_up)
        served = Counter(q for worker in survey.workers for q in worker.queues) if survey else {}
        queues = sorted({DEFAULT_QUEUE, *served, *(load.queues if load else ())})
        if load:
            yield from _of_store(load, queues)
        if survey:
            workers = {queue: served.get(queue, 0) for queue in queues}
            yield _by("queue", "workers", "Live workers that take the queue.", workers)


def _of_store(load: Load, queues: list[str]) -> Iterator[Metric]:
    backlog = {name: load.queues.get(name, Queue(0, 0)) for name in queues}
    ready = {name: queue.ready for name, queue in backlog.items()}
    ages = {name: queue.longest_wait_seconds for name, queue in backlog.items()}
    yield _by("queue", "backlog_runs", "Runs that wait only for a worker.", ready)
    yield _by("queue", "backlog_oldest_seconds", "The longest wait among them.", ages)
    yield _gauge("claims", "Runs that a worker holds.", load.claims)
    yield _gauge("sleeping_runs", "Runs that wait to retry.", load.waiting["retry"])
    yield _by("type", "waiting_runs", "Runs that need no worker until a wait ends.", load.waiting)
    yield _gauge("capped_runs", "Runs whose tenant is at `max_running`.", load.capped)
    yield _gauge("deleting_tenants", "Tenants that are being deleted.", load.leaving_tenants)
    yield _gauge("pending_approvals", "Decisions that wait for a person.", load.approvals)
    oldest = load.oldest_approval_seconds
    yield _gauge("pending_approvals_oldest_seconds", "The longest wait among them.", oldest)
    yield _gauge("unfinished_runs", "Runs that have not ended.", load.unfinished)
    yield _gauge("database_bytes", "The size of the database file.", load.database_bytes)
    yield _gauge("wal_bytes", "The size of its write-ahead log.", load.wal_bytes)
    yield _gauge("uploads", "Uploads that are arriving, kept or being freed.", load.uploads)
    yield _gauge("unpacked_events", "Events whose content awaits packing.", load.unpacked_events)
    yield _gauge("objects", "Objects that hold files' chunks.", load.objects.named)
    yield _gauge("object_bytes", "Their size.", load.objects.size)
    yield _gauge("spent_objects", "Objects that are deleted after their grace.", load.objects.spent)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stepwell_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"stepwell_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
