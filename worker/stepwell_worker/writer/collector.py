"""The thread that deletes objects, a grace time after the store last named them.

It works only in the store's own folder. A copy of the database shares that folder, and may name
what this one does not. So every writer keeps a marker there, and none deletes while another's is
younger than the grace. A marker's date is also the only clock here, as a host's may be wrong.
"""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from stepwell_store.apply import objects
from stepwell_store.apply.applier import Applier
from stepwell_store.db import database, gaps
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
_LEAST_SECONDS = 60
_SAMPLE = 8


def check_place(db: Connection, bucket: Bucket | None) -> None:
    """Refuse a new URL unless the store's objects have been moved there."""
    state = objects.state(db)
    if bucket is None:
        if state.objects:
            log.warning("storage.not_configured", extra={"fields": {"last_url": state.url}})
    elif state.url != bucket.url:
        names = objects.newest(db, _SAMPLE)
        if names and not all(bucket.each(bucket.size_of, names)):
            raise StepwellError(
                Code.CONFIG_INVALID,
                f"This store's files are at {state.url}, and {bucket.url} does not have them. Put "
                f"[storage] url back, or first copy the folder {database.store_id(db)} there.",
            )
        objects.set_url(db, bucket.url)


class Collector:
    def __init__(self, bucket: Bucket, grace: float, applier: Applier, errands: Errands) -> None:
        self._bucket = bucket
        self._grace = grace
        self._applier = applier
        self._errands = errands
        self._period = min(grace / 4, _MARK_SECONDS)
        self._folder = self._marker = ""
        self._predecessors = ""
        """How the markers of this file's earlier writers begin, until they have been deleted."""
        self._marked_at = -math.inf
        self._now = 0
        """By the object store's clock, when the marker was last written."""
        self._rivals: set[str] = set()
        self._listing: Iterator[list[Any]] | None = None
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def turn(self) -> None:
        with suppress(CancelledError):
            try:
                if time.monotonic() - self._marked_at >= self._period:
                    self._mark()
                if not (self._delete_some() or self._list_some()):
                    self._stopping.wait(self._marked_at + self._period - time.monotonic())
            except Unavailable:  # It has been logged.
                self._listing = None
                self._stopping.wait(min(self._period, _RETRY_SECONDS))

    def _mark(self) -> None:
        """A marker is named LINE-GRACE-RANDOM. Its line is the same after a restart."""
        if not self._marker:
            self._folder, line = self._change(_folder_and_line)
            self._predecessors = f"{self._folder}/writers/{line}-"
            self._marker = f"{self._predecessors}{math.ceil(self._grace)}-{os.urandom(8).hex()}"
        self._request(self._bucket.put, self._marker, b"", writes=True)
        pages = self._request(list, self._bucket.listing(f"{self._folder}/writers"))
        dates = {each["path"]: each["last_modified"] for page in pages for each in page}
        if (own := dates.pop(self._marker, None)) is None:
            unlisted = Unavailable("does not list the marker that it has just taken")
            log.warning("storage.unavailable", extra={"fields": {"error": unlisted.message}})
            raise unlisted
        rivals = {
            name
            for name, date in dates.items()
            if not (self._predecessors and name.startswith(self._predecessors))
            and (own - date).total_seconds() < max(self._grace, _grace_of(name), _LEAST_SECONDS)
        }
        if stale := [name for name in dates if name not in rivals]:
            self._request(self._bucket.delete, stale, writes=True)
        for name in sorted(rivals - self._rivals):
            fields = {"marker": name, "under": self._bucket.url}
            log.warning("storage.shared", extra={"fields": fields})
        self._rivals, self._now = rivals, clock.from_datetime(own)
        while self._change(objects.begin_grace, self._now):
            pass
        self._predecessors, self._marked_at = "", time.monotonic()

    def _delete_some(self) -> bool:
        before = self._now - clock.span(self._grace)
        if due := [] if self._rivals else self._change(objects.spent_by, before):
            names = [f"{self._folder}/{name}" for name in due]
            self._request(self._bucket.delete, names, writes=True)
            self._change(objects.note_deleted, due)
        return bool(due)

    def _list_some(self) -> bool:
        if self._listing is None:
            last = self._change(objects.state).listed_at
            if last and abs(self._now - last) < clock.span(min(self._grace, _LIST_SECONDS)):
                return False
            self._listing = self._bucket.listing(self._folder)
        if (page := self._request(next, self._listing, None)) is None:
            self._listing = None
            self._change(objects.note_listing_done, self._now)
        else:
            names = [each["path"].removeprefix(f"{self._folder}/") for each in page]
            self._change(objects.note_listed, names)
        return True

    def _request(self, call: Callable[..., Any], *arguments: Any, writes: bool = False) -> Any:
        return self._bucket.each(lambda given: call(*given), [arguments], writes=writes)[0]

    def _change(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return self._errands.submit(partial(self._applier.change, work, *arguments)).result()


def _folder_and_line(db: Connection) -> tuple[str, str]:
    """A restore raises the epoch, and a copy made by hand is another file."""
    identity = gaps.identity(db)
    return identity.store_id, f"{identity.epoch}.{Path(db.filename).stat().st_ino}"


def _grace_of(marker: str) -> int:
    found = re.search(r"-([0-9]{1,20})-[0-9a-f]+$", marker)
    return int(found[1]) if found else 0
