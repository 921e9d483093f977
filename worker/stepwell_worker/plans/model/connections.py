"""Connections to providers, kept between turns."""

import asyncio
import ssl
from collections import deque
from functools import cache

import httpx2

from stepwell_store.protocol.hosts import is_on_this_host

IDLE_SECONDS = 30
"""Less than the time after which NATs and load balancers drop a connection without a word."""


class Pool:
    """Lends clients of one connection each, for one event loop and one origin.

    httpx's own pool looks at every connection whenever a request starts or ends, so a thousand
    requests at once would cost it a million steps.
    """

    def __init__(self, is_direct: bool) -> None:
        self._is_direct = is_direct
        self._idle: deque[tuple[float, httpx2.AsyncClient]] = deque()
        self._closer: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def take(self) -> httpx2.AsyncClient:
        """The one used last. It connects anew if the server has closed its connection."""
        if self._idle:
            return self._idle.pop()[1]
        limits = httpx2.Limits(keepalive_expiry=IDLE_SECONDS)
        return httpx2.AsyncClient(verify=_tls(), trust_env=not self._is_direct, limits=limits)

    def give_back(self, client: httpx2.AsyncClient) -> None:
        self._idle.append((asyncio.get_running_loop().time() + IDLE_SECONDS, client))
        self._set_timer()

    def _set_timer(self) -> None:
        if self._idle and self._timer is None:
            self._timer = asyncio.get_running_loop().call_at(self._idle[0][0], self._on_timer)

    def _on_timer(self) -> None:
        self._closer = asyncio.create_task(self._close_expired())

    async def _close_expired(self) -> None:
        try:
            while self._idle and self._idle[0][0] <= asyncio.get_running_loop().time():
                await self._idle.popleft()[1].aclose()
        finally:
            self._timer = None
        self._set_timer()


# A forked child has a loop of its own, so it leaves its parent's sockets alone.
_pools: dict[tuple[asyncio.AbstractEventLoop, str, bytes], Pool] = {}


def pool_for(url: httpx2.URL) -> Pool:
    key = asyncio.get_running_loop(), url.scheme, url.netloc
    if key not in _pools:
        _pools[key] = Pool(is_on_this_host(str(url)))
    return _pools[key]


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
