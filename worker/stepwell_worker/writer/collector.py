"""The thread that deletes objects, a grace time after the store last named them.

It works only in the store's own folder. A copy of the database shares that folder, and may name
what this one does not. So every writer keeps a marker there, and none deletes while another's is
younger than the grace.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from stepwell_store.apply import objects
from stepwell_store.apply.applier import Applier
from stepwell_store.db import database
from stepwell_store.db.database import Connection
from stepwell_store.objects.bucket import Bucket, Unavailable
from stepwell_store.protocol import clock
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.writer.errands import Errands

log = logging.getLogger("stepwell.writer")

Result = TypeVar("Result")

_MARK_SECONDS = 3600
_LIST_SECONDS = 86_400
_RETRY_SECONDS = 30
_LEAST_RIVAL_SECONDS = 60
_SAMPLE = 8


def check_place(db: Connection, bucket: Bucket | None) -> None:
    """Refuse a new URL unless the store's objects have been moved there."""
    state = objects.state(db)
    if bucket is None:
        if state.objects:
            log.warning("storage.not_configured", extra={"fields": {"last_url": state.url}})
    elif state.url != bucket.url:
        names = objects.newest(db, _SAMPLE)
        if names and not any(bucket.each(bucket.size_of, names)):
            raise StepwellError(
                Code.CONFIG_INVALID,
                f"This store's files are at {state.url}, and {bucket.url} does not have them. Put "
                f"[storage] url back, or first copy the folder {database.store_id(db)} there.",
            )
        objects.set_url(db, bucket.url)


class Collector:
    def __init__(
        self, db: Connection, bucket: Bucket, grace: float, applier: Applier, errands: Errands
    ) -> None:
        self._bucket = bucket
        self._grace = grace
        self._applier = applier
        self._errands = errands
        self._folder = database.store_id(db)
        self._last_marker: str | None = objects.state(db).marker
        self._marker = f"{self._folder}/writers/{os.urandom(12).hex()}"
        self._period = min(grace / 4, _MARK_SECONDS)
        self._marked_at = -math.inf
        self._is_shared = False
        self._listing: Iterator[list[Any]] | None = None
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def turn(self) -> None:
        pause = min(self._period, _RETRY_SECONDS)
        with suppress(CancelledError):
            try:
                pause = self._work()
            except Unavailable:  # The bucket has logged it.
                self._listing = None
        self._stopping.wait(pause)

    def _work(self) -> float:
        """Gives the seconds until there is more."""
        if time.monotonic() - self._marked_at >= self._period:
            self._mark()
        chores = self._change(objects.chores, clock.span(self._grace))
        if chores.due and not self._has_rival():
            self._request(self._bucket.delete, [f"{self._folder}/{name}" for name in chores.due])
            self._change(objects.note_deleted, chores.due)
            return 0
        every = clock.span(min(self._grace, _LIST_SECONDS))
        if chores.listed_at is None or chores.listed_at + every <= chores.now:
            self._list_some()
            return 0
        until_due = math.inf if chores.due else (chores.next_due - chores.now) / clock.SECOND
        return min(until_due, self._marked_at + self._period - time.monotonic())

    def _mark(self) -> None:
        """In this order, a crash leaves no marker behind that the database has forgotten."""
        if self._last_marker != self._marker:
            if self._last_marker:
                self._request(self._bucket.delete, [self._last_marker])
            self._change(objects.set_marker, self._marker)
            self._last_marker = self._marker
        self._request(self._bucket.put, self._marker, b"")
        self._marked_at = time.monotonic()

    def _has_rival(self) -> bool:
        """By the object store's clock alone."""
        pages = self._request(list, self._bucket.listing(f"{self._folder}/writers"))
        times = {each["path"]: each["last_modified"].timestamp() for p in pages for each in p}
        if (own := times.pop(self._marker, None)) is None:  # A copy took it for its predecessor's.
            return True
        is_shared = any(own - at < max(self._grace, _LEAST_RIVAL_SECONDS) for at in times.values())
        if is_shared and not self._is_shared:
            log.warning("storage.shared", extra={"fields": {"folder": self._folder}})
        if times and not is_shared:
            self._request(self._bucket.delete, list(times))
        self._is_shared = is_shared
        return is_shared

    def _list_some(self) -> None:
        self._listing = self._listing or self._bucket.listing(self._folder)
        if (page := self._request(next, self._listing, None)) is None:
            self._listing = None
            self._change(objects.note_listing_done)
        else:
            names = [each["path"].removeprefix(f"{self._folder}/") for each in page]
            self._change(objects.note_listed, names)

    def _request(self, call: Callable[..., Any], *arguments: Any) -> Any:
        return self._bucket.each(lambda given: call(*given), [arguments])[0]

    def _change(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return self._errands.submit(partial(self._applier.change, work, *arguments)).result()
