"""Stepwell's Celery app, and the writer's way to publish tasks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

from celery.loaders.base import BaseLoader
from kombu import Connection, Producer
from kombu.exceptions import KombuError

from stepwell_worker.bus import wire
from stepwell_worker.bus.broker import Broker
from stepwell_worker.celery.internals import PrivateApp
from stepwell_worker.celery.memory import MemoryTransport

RUN_STEPS = "stepwell.run_steps"

# Recovery is the writer's: it dispatches again. So the broker keeps nothing for redelivery, which
# is also what lets a worker come back by itself after Redis has been killed.
_SETTINGS = {
    "task_serializer": wire.SERIALIZER,
    "accept_content": [wire.CONTENT_TYPE],
    "task_ignore_result": True,
    "task_acks_late": True,
    "task_publish_retry": False,
    "worker_prefetch_multiplier": 1,
    "worker_enable_remote_control": False,
    "worker_enable_prefetch_count_reduction": False,
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    "worker_disable_rate_limits": True,
    "worker_hijack_root_logger": False,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_channel_error_retry": True,
}


class _Loader(BaseLoader):
    def import_default_modules(self) -> list[Any]:
        """Celery's own sends a signal, on which another app would discover its tasks."""
        return []


class App(PrivateApp):
    """`broker` is the URL of a Redis, or else a broker in memory."""

    def __init__(self, broker: str | Broker, namespace: str) -> None:
        super().__init__(
            "stepwell",
            set_as_current=False,
            fixups=[],
            loader=_Loader,
            config_source=dict(_SETTINGS),
        )
        self._broker_url = broker if isinstance(broker, str) else None
        self._namespace = namespace
        self.memory = None if isinstance(broker, str) else broker

    def finalize(self, auto: bool = False) -> None:
        """Celery's own adopts every shared task in the process."""
        self.finalized = True

    @property
    def is_embedded(self) -> bool:
        return self.memory is not None

    def connection_for_read(self, url: str | None = None, **_: Any) -> Connection:
        """Not from the settings, which `CELERY_BROKER_URL` would override."""
        if self._broker_url is None:
            return Connection(transport=MemoryTransport, transport_options={"broker": self.memory})
        options = {
            "global_keyprefix": f"{self._namespace}:",
            "ack_emulation": False,
            "socket_connect_timeout": 2,
            "socket_timeout": 10,
            "socket_keepalive": True,
        }
        # redis-py checks the server's certificate by default; kombu has to be told to.
        secure = self._broker_url.startswith("rediss:")
        ssl: dict[str, Any] | bool = {"ssl_cert_reqs": "required"} if secure else False
        return _Connection(self._broker_url, ssl=ssl, transport_options=options)

    connection_for_write = connection_for_read


class _Connection(Connection):
    def ensure_connection(self, *args: Any, **options: Any) -> Any:
        """Celery waits up to half a minute between tries; a restarted Redis is back in seconds."""
        options |= {"interval_start": 0.5, "interval_step": 0.5, "interval_max": 1}
        return super().ensure_connection(*args, **options)


def celery_queue(queue: str) -> str:
    return f"queue:{queue}"


class CeleryQueues:
    """The dispatcher's own connection to the broker."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._connection: Connection | None = None
        self._producer: Producer | None = None

    def publish(self, queue: str) -> None:
        with self._connected() as producer:
            if self._app.is_embedded:  # `send_task` would call the host program's receivers.
                producer.publish(
                    [[queue], {}, {}],
                    routing_key=celery_queue(queue),
                    headers={"task": RUN_STEPS, "id": str(uuid4())},
                    serializer=wire.SERIALIZER,
                )
                return
            self._app.send_task(
                RUN_STEPS,
                (queue,),
                queue=celery_queue(queue),
                producer=producer,
                declare=[],
                ignore_result=True,
                add_to_parent=False,
            )

    def depth(self, queue: str) -> int:
        with self._connected() as producer:
            return int(producer.channel.queue_declare(celery_queue(queue)).message_count)

    def close(self) -> None:
        connection, self._connection, self._producer = self._connection, None, None
        if connection:
            with suppress(*_broker_errors()):
                connection.release()

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            if self._producer is None:
                self._connection = self._app.connection_for_write()
                self._producer = Producer(self._connection.channel(), auto_declare=False)
            yield self._producer
        except _broker_errors() as error:
            from stepwell_worker.bus.redis_connections import bus_error

            self.close()
            raise bus_error(error) from None


def _broker_errors() -> tuple[type[Exception], ...]:
    from redis import RedisError  # The worker of `serve` never needs its 7 MB.

    return KombuError, RedisError, OSError
