"""Sending commands to Redis, several in a round trip.

This uses redis-py's connections directly. Its client and pool do as much work for a command as the
writer does for a whole step, and would retry where the writer has to see an outage.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry

from stepwell_store.protocol.bus import BusError
from stepwell_worker.process import open_files

Command = tuple[str | bytes | int | float, ...]

_COPIED_BYTES = 1 << 20


def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(
        url,
        protocol=2,
        retry=Retry(NoBackoff(), 0),
        socket_connect_timeout=2,
        socket_timeout=10,
        socket_keepalive=True,
    )


@contextmanager
def as_bus_error() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise bus_error(error) from None


class Connections:
    """As many connections as there are threads using them at once."""

    def __init__(self, client: redis.Redis) -> None:
        self._pool = client.connection_pool
        self._idle: list[Any] = []

    def ask(self, *command: str | bytes | int | float) -> Any:
        return self.run(command)[0]

    def run(self, *commands: Command) -> list[Any]:
        """The raw answer to each command."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._pool.connection_class(**self._pool.connection_kwargs)
        try:
            connection.send_packed_command(_packed(connection, commands), check_health=False)
            answers = [connection.read_response() for _ in commands]
        except (redis.RedisError, OSError) as error:
            connection.disconnect()
            if not isinstance(error, redis.ResponseError):
                self.close()  # The others went to the same server.
            raise bus_error(error) from None
        self._idle.append(connection)
        return answers

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()


def _packed(connection: Any, commands: tuple[Command, ...]) -> list[bytes]:
    """In one write, unless the last value is so long that copying it would cost more."""
    last = commands[-1][-1]
    if isinstance(last, bytes) and len(last) > _COPIED_BYTES:
        start = _packed(connection, (*commands[:-1], (*commands[-1][:-1], b"")))[0]
        return [start.removesuffix(b"0\r\n\r\n") + b"%d\r\n" % len(last), last, b"\r\n"]
    return [b"".join(part for each in commands for part in connection.pack_command(*each))]


def bus_error(error: Exception) -> BusError:
    if isinstance(error, redis.OutOfMemoryError):
        return BusError("Redis is at its maxmemory limit. Raise it, or free memory")
    # Inside a script, Redis reports a missing permission as a plain error.
    if isinstance(error, NoPermissionError) or "ACL failure in script" in str(error):
        return BusError(
            f"Redis's user lacks a permission ({error}). Its ACL rule needs the namespace's keys "
            "and channels, by default `~stepwell:* &stepwell:*`, and `+@all -@dangerous`"
        )
    return BusError(open_files.exhaustion(error) or f"Redis cannot be used: {error}")
