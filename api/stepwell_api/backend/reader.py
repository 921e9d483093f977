"""The API's read-only connections to the store."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from stepwell_store.db import database
from stepwell_store.db.database import Connection
from stepwell_store.protocol.errors import Code, StepwellError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Reader:
    """Each read is one short transaction, so that no client can hold the log back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()
        self._threads = ThreadPoolExecutor(8, "stepwell-read")
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}

    def run(
        self,
        read: Callable[Concatenate[Connection, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Read on this thread: for a few index look-ups, which cost less than a hand-over."""
        try:
            db: Connection | None = getattr(self._local, "db", None)
            if db is None:
                db = self._local.db = database.open_reader(self._path)
            with database.transaction(db):
                return read(db, *args, **kwargs)
        except database.DatabaseError as error:
            raise StepwellError(
                Code.STORE_UNAVAILABLE, f"The database cannot be read ({error}). Check its disk."
            ) from error

    async def run_in_thread(
        self,
        read: Callable[Concatenate[Connection, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Read on another thread, so that other requests are answered meanwhile."""
        call = partial(self.run, read, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    async def shared(self, key: Hashable, read: Callable[[Connection], Result]) -> Result:
        """Like `run_in_thread`, but callers who ask under one key at once share one read."""
        if key not in self._shared:
            task = self._shared[key] = asyncio.ensure_future(self.run_in_thread(read))
            task.add_done_callback(lambda _: self._shared.pop(key))
        return cast("Result", await asyncio.shield(self._shared[key]))

    def store_id(self) -> str:
        return self.run(database.store_id)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._local = threading.local()
