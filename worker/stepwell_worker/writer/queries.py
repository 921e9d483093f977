"""Answering workers' reads, off the commit path. Those that may be slow wait apart."""

import logging
from contextlib import suppress
from queue import Empty, SimpleQueue

from stepwell_store.db import database, documents
from stepwell_store.db.database import Connection, DatabaseError
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import (
    Answer,
    Failure,
    ListFiles,
    LookUp,
    PlanRestore,
    Query,
    ReadContents,
    ReadConversation,
    ReadJournal,
    ReadPart,
    Request,
)
from stepwell_store.read import queries
from stepwell_worker.writer.inbox import Inbox

log = logging.getLogger("stepwell.writer")

SLOW_THREADS = 2
_WAIT_SECONDS = 5
_FEW_PATHS = 16


class Queries:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._slow: SimpleQueue[Request | None] = SimpleQueue()
        self._in_hand: set[str] = set()

    def take_turn(self, db: Connection) -> None:
        """Answer the quick ones that are waiting, and put the others in line."""
        fault = None
        for request in self._inbox.take(_WAIT_SECONDS):
            if not isinstance(request.body, Query) or request.id in self._in_hand:
                continue
            if _may_be_slow(request.body):
                self._in_hand.add(request.id)
                self._slow.put(request)
                continue
            try:
                self._inbox.answer([(request, _answer(db, request.body))])
            except DatabaseError as error:  # Its sender asks again. The others need not wait.
                fault = error
        if fault:
            raise fault

    def take_slow_turn(self, db: Connection) -> None:
        with suppress(Empty):
            if request := self._slow.get(timeout=_WAIT_SECONDS):
                try:
                    assert isinstance(request.body, Query)
                    self._inbox.answer([(request, _answer(db, request.body))])
                finally:
                    self._in_hand.remove(request.id)

    def nudge(self) -> None:
        """End the slow turns that are waiting."""
        for _ in range(SLOW_THREADS):
            self._slow.put(None)


def _may_be_slow(query: Query) -> bool:
    if isinstance(query, LookUp):
        return len(query.paths) > _FEW_PATHS
    if isinstance(query, ReadJournal):
        return query.with_request
    return isinstance(query, ListFiles | PlanRestore | ReadContents | ReadPart | ReadConversation)


def _answer(db: Connection, query: Query) -> Answer:
    try:
        with database.transaction(db):
            return queries.answer(db, query)
    except StepwellError as error:
        return Failure.of(error)
    except (database.CorruptError, *documents.UNREADABLE) as error:
        log.error("query.unanswerable", exc_info=error)
        return Failure.of(documents.damaged(error))
