"""The API's read-only connections to the store."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from stepwell_store.db import database, gaps
from stepwell_store.db.database import Connection
from stepwell_store.protocol.bus import Identity
from stepwell_store.protocol.errors import Code, StepwellError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

QUICK_THREADS = 4
_SLOW_THREADS = 2
# The processor time after which a read is slow: while others wait for a thread, and otherwise.
_BUSY_SECONDS = 0.005
_IDLE_SECONDS = 0.1
_INSTRUCTIONS_PER_CHECK = 20_000


class _TooSlowError(Exception):
    pass


class Reader:
    """Each read is one short transaction, so that no client can hold the log back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()
        self._quick = ThreadPoolExecutor(QUICK_THREADS, "stepwell-read")
        self._slow = ThreadPoolExecutor(_SLOW_THREADS, "stepwell-slow-read")
        self._quick_reads = 0
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}
        self._refusal: str | None = None

    def run(
        self,
        read: Callable[Concatenate[Connection, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Read on this thread: for a few index look-ups, which cost less than a hand-over."""
        try:
            with database.transaction(db := self._connection()):
                return read(db, *args, **kwargs)
        except database.DatabaseError as error:
            raise _unreadable(error) from error

    def run_statement(
        self,
        read: Callable[Concatenate[Connection, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Like `run`, for a read of just one statement, which is its own transaction."""
        try:
            return read(self._connection(), *args, **kwargs)
        except database.DatabaseError as error:
            raise _unreadable(error) from error

    async def run_in_thread(
        self,
        read: Callable[Concatenate[Connection, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Read on another thread, so that other requests are answered meanwhile.

        A read that proves slow is broken off, and starts again in a pool that no quick one waits
        for. So `read` must be safe to call twice.
        """
        call, loop = partial(self.run, read, *args, **kwargs), asyncio.get_running_loop()
        self._quick_reads += 1
        try:
            return await loop.run_in_executor(self._quick, self._run_briefly, call)
        except _TooSlowError:
            pass
        finally:
            self._quick_reads -= 1
        return await loop.run_in_executor(self._slow, call)

    async def shared(self, key: Hashable, read: Callable[[Connection], Result]) -> Result:
        """Like `run_in_thread`, but callers who ask under one key at once share one read."""
        if key not in self._shared:
            task = self._shared[key] = asyncio.ensure_future(self.run_in_thread(read))
            task.add_done_callback(lambda _: self._shared.pop(key))
        return cast("Result", await asyncio.shield(self._shared[key]))

    def store_id(self) -> str:
        return self.run(database.store_id)

    def identity(self) -> Identity:
        return self.run(gaps.identity)

    def refuse(self, error: StepwellError) -> None:
        self._refusal = error.message

    def close(self) -> None:
        self._quick.shutdown(cancel_futures=True)
        self._slow.shutdown(cancel_futures=True)
        self._local = threading.local()

    def _run_briefly(self, call: Callable[[], Result]) -> Result:
        start, is_slow = time.thread_time(), False

        def must_stop() -> bool:
            nonlocal is_slow
            if is_slow:
                return False  # The rollback must get through.
            most = _BUSY_SECONDS if self._quick_reads > QUICK_THREADS else _IDLE_SECONDS
            is_slow = time.thread_time() - start > most
            return is_slow

        try:
            self._connection().set_progress_handler(must_stop, _INSTRUCTIONS_PER_CHECK)
            return call()
        except database.DatabaseError as error:
            raise _unreadable(error) from error
        except StepwellError:
            if not is_slow:
                raise
        # Outside the handler, so as to let go of the read's cursors, and with them its snapshot.
        raise _TooSlowError

    def _connection(self) -> Connection:
        if self._refusal:
            raise StepwellError(Code.STORE_UNAVAILABLE, self._refusal)
        db: Connection | None = getattr(self._local, "db", None)
        if db is None:
            db = self._local.db = database.open_reader(self._path)
        return db


def _unreadable(error: Exception) -> StepwellError:
    return StepwellError(
        Code.STORE_UNAVAILABLE, f"The database cannot be read ({error}). Check its disk."
    )
