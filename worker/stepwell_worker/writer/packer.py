"""The thread that compresses committed content. It takes little time while there is other work."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial

from stepwell_store.apply import packing
from stepwell_store.apply.applier import Applier
from stepwell_store.db import database
from stepwell_store.db.database import Connection
from stepwell_worker.writer.errands import Errands

_WAIT_SECONDS = 1
_QUIET_SECONDS = 0.5
_REST_FACTOR = 15
"""While commits are coming, it rests this many times as long as it has worked."""
_UNSAVED_SLICES = 50


class Packer:
    def __init__(
        self, db: Connection, applier: Applier, errands: Errands, on_saved: Callable[[int], None]
    ) -> None:
        self._db = db
        self._applier = applier
        self._errands = errands
        self._on_saved = on_saved
        self._cursor = packing.saved_cursor(db)
        self._is_behind = False
        self._unsaved = 0
        self._busy_at = 0.0
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._woken.set()

    def wake(self) -> None:
        """Something has been committed."""
        self._busy_at = time.monotonic()
        if not self._woken.is_set():
            self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def turn(self) -> None:
        if not self._is_behind:
            if self._woken.wait(_WAIT_SECONDS):  # Let more gather, to share a commit.
                self._is_behind = not self._stopping.wait(_WAIT_SECONDS)
            return
        self._woken.clear()
        started = time.monotonic()
        try:
            self._is_behind = not self._do_a_slice()
        except CancelledError:
            return
        if (now := time.monotonic()) - self._busy_at < _QUIET_SECONDS:
            self._stopping.wait(min((now - started) * _REST_FACTOR, _WAIT_SECONDS))

    def _do_a_slice(self) -> bool:
        """Gives whether it was the last."""
        with database.transaction(self._db):
            done = packing.prepare(self._db, self._cursor)
        self._unsaved += done.cursor != self._cursor
        if done.packed or self._unsaved >= (1 if done.is_last else _UNSAVED_SLICES):
            self._on_saved(self._errands.submit(partial(self._applier.pack, done)).result())
            self._unsaved = 0
        self._cursor = done.cursor
        return done.is_last
