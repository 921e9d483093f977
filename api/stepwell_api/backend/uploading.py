"""Passing a request's raw body on to the writer, a few pieces at a time."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import NamedTuple

from stepwell_api.backend.services import Backend
from stepwell_api.http import buffers
from stepwell_api.http.buffers import Buffer
from stepwell_store.files import streams
from stepwell_store.objects import transfers
from stepwell_store.objects.bucket import Bucket
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Piece, ReleaseUpload

_IN_FLIGHT = 3
_QUIET_SECONDS = limits.UPLOAD_IDLE_SECONDS / 5
"""A slow body sends what it has this often, so that the writer does not give it up."""


class Received(NamedTuple):
    upload_id: str
    size: int
    content_hash: str


async def receive(backend: Backend, body: AsyncIterator[bytes], is_kept: bool) -> Received:
    """If the body breaks off or is refused, what had arrived is freed."""
    upload = _Upload(backend, is_kept)
    try:
        return await upload.take(body)
    except Exception:
        await upload.give_up()
        raise
    finally:
        upload.close()


async def release(backend: Backend, upload_id: str) -> None:
    with suppress(StepwellError):  # It lapses by itself.
        await backend.command(ReleaseUpload(upload_id))


class _Upload:
    def __init__(self, backend: Backend, is_kept: bool) -> None:
        self._backend = backend
        self._cutter = streams.Cutter(is_kept)
        self._waiting = Buffer()
        self._flying: deque[asyncio.Task[int]] = deque()
        self._received = 0
        self._has_sent = False

    async def take(self, body: AsyncIterator[bytes]) -> Received:
        most, size, sent_at = self._backend.policy.max_file_bytes, 0, time.monotonic()
        async for data in body:
            if (size := size + len(data)) > most:
                raise streams.too_large("The body", most)
            self._waiting.write(data)
            if self._waiting.is_on_disk and not buffers.DISK.has_room(0):
                message = "Too many uploads are arriving at once. Try again soon."
                raise StepwellError(Code.STORE_UNAVAILABLE, message)
            is_full = len(self._waiting) >= streams.PIECE_BYTES
            if is_full or time.monotonic() - sent_at > _QUIET_SECONDS:
                await self._send(is_last=False)
                sent_at = time.monotonic()
        content_hash = await self._send(is_last=True)
        await self._land(0)
        return Received(self._cutter.upload_id, size, content_hash)

    async def give_up(self) -> None:
        await asyncio.gather(*self._flying, return_exceptions=True)  # None may come after it.
        if self._has_sent:
            await release(self._backend, self._cutter.upload_id)

    def close(self) -> None:
        self._waiting.clear()
        for task in self._flying:
            task.cancel()

    async def _send(self, is_last: bool) -> str:
        """Gives the file's hash, with the last piece."""
        await self._land(0 if is_last else _IN_FLIGHT - 1)
        budgets, waiting = self._backend.budgets, self._waiting
        is_small = self._cutter.size + len(waiting) <= limits.CHUNK_BYTES
        budget = budgets.small_files if is_small else budgets.pieces
        async with AsyncExitStack() as turn:
            await turn.enter_async_context(budget.taking(len(waiting)))
            data = waiting.take()
            piece = await asyncio.get_running_loop().run_in_executor(
                budgets.cutters, self._cutter.cut, data, is_last, self._received
            )
            waiting.write(bytes(memoryview(data)[len(piece.data) :]))
            self._has_sent = True
            self._flying.append(asyncio.create_task(self._deliver(piece, turn.pop_all())))
        return piece.whole.content_hash if piece.whole else ""

    async def _deliver(self, piece: Piece, turn: AsyncExitStack) -> int:
        async with turn:
            if (bucket := self._backend.bucket) and transfers.belongs_in_a_bucket(piece):
                await self._store(bucket, piece)
            else:
                await self._backend.command(piece)
        return piece.start + piece.size

    async def _store(self, bucket: Bucket, piece: Piece) -> None:
        budgets, run = self._backend.budgets, asyncio.get_running_loop().run_in_executor
        offered = await run(budgets.cutters, transfers.offer, bucket, piece)
        while places := await self._backend.command(offered):
            store = partial(transfers.store, bucket, piece, offered, places)
            offered = await run(budgets.transfers, bucket.patiently, store)

    async def _land(self, left: int) -> None:
        while len(self._flying) > left:
            self._received = await self._flying.popleft()
