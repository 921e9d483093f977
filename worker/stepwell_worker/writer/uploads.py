"""The lane of streamed files. Its thread does all that the commit of their pieces need not do."""

import logging
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial

from stepwell_store.apply import uploads
from stepwell_store.apply.applier import Applier
from stepwell_store.db.database import Checkpointer, DatabaseError
from stepwell_store.protocol import limits
from stepwell_store.protocol.bus import Bus
from stepwell_store.protocol.messages import Answer, Failure, Piece, Receipt, Request
from stepwell_worker.writer.errands import Errands
from stepwell_worker.writer.inbox import Inbox

log = logging.getLogger("stepwell.writer")

_WAIT_SECONDS = 1


class Uploads:
    def __init__(
        self,
        bus: Bus,
        applier: Applier,
        errands: Errands,
        checkpointer: Checkpointer,
        on_bytes: Callable[[int], None],
    ) -> None:
        self.inbox = Inbox(bus, "uploads", batch_bytes=limits.MIB)
        self._applier = applier
        self._errands = errands
        self._checkpointer = checkpointer
        self._on_bytes = on_bytes
        self._last: Future[None] | None = None

    def turn(self) -> None:
        requests = self.inbox.take(_WAIT_SECONDS)
        found = [(r, uploads.Hashed.of(r.body)) for r in requests if isinstance(r.body, Piece)]
        earlier = self._last
        self._last = self._errands.submit(partial(self._commit, found)) if found else None
        with suppress(CancelledError):
            if earlier:
                earlier.result()
            if self._last and sum(each.piece.size for _, each in found) >= limits.MIB:
                self._copy_log(self._last)

    def _copy_log(self, committing: Future[None]) -> None:
        """This costs more than the commit. Left to the commit loop, it would hold up every step."""
        with suppress(DatabaseError):  # The commit loop meets the same fault, and reports it.
            if self._checkpointer.copy():
                committing.result()
                self._checkpointer.copy()  # Only a log that is wholly copied starts over.

    def _commit(self, found: list[tuple[Request, uploads.Hashed]]) -> None:
        requests, pieces = zip(*found, strict=True)
        answers: list[Answer]
        try:
            answers = self._applier.add_pieces(pieces)
        except DatabaseError as error:
            # Sent again and again, they would keep the disk full for everybody.
            log.error("upload.unwritable", extra={"fields": {"error": error}})
            answers = [Failure.of(uploads.unwritable(error))] * len(pieces)
        else:
            taken = zip(pieces, answers, strict=True)
            self._on_bytes(sum(each.piece.size for each, answer in taken if answer == Receipt()))
        self.inbox.answer(zip(requests, answers, strict=True))
