"""A Kombu transport on one of Stepwell's own brokers."""

from typing import Any

from celery.exceptions import WorkerShutdown

from stepwell_worker.bus.broker import Broker, BrokerClosed
from stepwell_worker.celery import internals


class MemoryTransport(internals.Transport):
    driver_type = driver_name = "memory"

    def __init__(self, client: Any, **options: Any) -> None:
        self.broker: Broker = client.transport_options["broker"]
        super().__init__(client, **options)

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        try:
            task = self.broker.take(self.consumed_queues(), timeout)
        except BrokerClosed:
            raise WorkerShutdown(0) from None
        if task is None:
            raise TimeoutError
        self.deliver(*task)
