"""Collecting the `logging` records of an attempt, without changing what the process prints.

A handler cannot do that. One on the root logger turns off `basicConfig` and the last resort, and
sees nothing below the root's level. So two methods of `Logger` are wrapped, and outside an attempt
they only call the originals.
"""

import logging
import os
import threading
from collections import deque
from contextlib import suppress
from contextvars import ContextVar
from functools import cache

from stepwell_store.protocol import clock, logs
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.logs import LogRecord
from stepwell_worker.steps import tracebacks

_MESSAGE_BYTES = 15 * 1024
_NAME_BYTES = 200
_LEAST_RECORD_BYTES = 64
# Below a warning, these tell of each request, with URLs and headers that may hold keys.
_HTTP_LIBRARIES = {
    *("hpack", "httpcore", "httpcore2", "httpx", "httpx2", "urllib3"),
    *("anthropic", "botocore", "google_genai", "groq", "openai"),
}


class Capture:
    """The last records of one attempt. Any of its threads may add to them."""

    def __init__(self) -> None:
        self.traceback: str | None = None
        self._records: deque[LogRecord] = deque()
        self._size = 0
        self._is_truncated = False
        self._lock = threading.RLock()
        self._process: int | None = os.getpid()

    def is_open(self) -> bool:
        """Not in a tool's forked child, whose copy of the lock may be held for good."""
        return self._process == os.getpid()

    def add(self, record: logging.LogRecord) -> None:
        entry = LogRecord(
            timestamp=clock.iso(clock.now()),
            level=logs.clip(record.levelname, _NAME_BYTES),
            logger=logs.clip(record.name, _NAME_BYTES),
            message=logs.clip(_message(record), _MESSAGE_BYTES),
        )
        with self._lock:
            self._records.append(entry)
            self._size += _least_size(entry)
            self._is_truncated |= logs.is_clipped(entry["message"])
            while self._size > logs.ATTEMPT_BYTES:
                self._size -= _least_size(self._records.popleft())
                self._is_truncated = True

    def close(self) -> JsonObject | None:
        """What the write event carries. A task that outlives the attempt adds no more."""
        self._process = None
        if not (self._records or self.traceback):
            return None
        with self._lock:
            records, self._records, self._size = list(self._records), deque(), 0
        return logs.fitted(records, self.traceback, self._is_truncated)


current: ContextVar[Capture | None] = ContextVar("stepwell_capture", default=None)


@cache
def install() -> None:
    is_enabled_for, call_handlers = logging.Logger.isEnabledFor, logging.Logger.callHandlers

    def is_enabled_or_kept(self: logging.Logger, level: int) -> bool:
        return is_enabled_for(self, level) or (
            _capture_for(self, level) is not None and _only_root_hides(self, level)
        )

    def call_handlers_and_keep(self: logging.Logger, record: logging.LogRecord) -> None:
        level = record.levelno
        if (capture := _capture_for(self, level or 0)) is None:
            call_handlers(self, record)
            return
        if is_enabled_for(self, level) or not _only_root_hides(self, level):
            call_handlers(self, record)  # First, since a handler's filter may redact the record.
        with suppress(Exception):  # As with a handler, a record never fails its caller.
            capture.add(record)

    logging.Logger.isEnabledFor = is_enabled_or_kept  # type: ignore[method-assign]
    logging.Logger.callHandlers = call_handlers_and_keep  # type: ignore[method-assign]


def _capture_for(logger: logging.Logger, level: int) -> Capture | None:
    if (capture := current.get()) is None or not capture.is_open():
        return None
    package = logger.name.partition(".")[0]
    is_own = package == "stepwell" and not logger.name.startswith("stepwell.demo")
    return None if is_own or (package in _HTTP_LIBRARIES and level < logging.WARNING) else capture


def _only_root_hides(logger: logging.Logger, level: int) -> bool:
    """A level that somebody gave any other logger is respected, as is `logging.disable`."""
    if level < logging.INFO or logger.disabled or logger.manager.disable >= level:
        return False
    while logger.parent and not logger.level:
        logger = logger.parent
    return logger is logging.root


def _message(record: logging.LogRecord) -> str:
    try:
        parts = [record.getMessage()]
    except Exception as error:
        parts = [f"{record.msg} (its arguments do not fit: {error})"]
    if record.exc_info and record.exc_info[1]:
        parts.append(tracebacks.of_error(record.exc_info[1]).rstrip("\n"))
    return "\n".join([*parts, record.stack_info] if record.stack_info else parts)


def _least_size(record: LogRecord) -> int:
    return len(record["message"]) + _LEAST_RECORD_BYTES
