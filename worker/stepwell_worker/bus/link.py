"""The API's link to the writer."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial

from stepwell_store.protocol import clock
from stepwell_store.protocol.bus import (
    Bus,
    BusError,
    Guarded,
    InboxName,
    Listener,
    News,
    Stop,
    Survey,
    outcome_unknown,
)
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Answer, Command, Piece
from stepwell_worker.bus.caller import Caller
from stepwell_worker.process.loops import Loop

log = logging.getLogger("stepwell.api")

_COMMAND_SECONDS = 15
_SURVEY_SECONDS = 2


class Link:
    """Once a restored copy has replaced `database`, that refuses reads, and `fatal` is told."""

    def __init__(self, bus: Bus, database: Guarded, fatal: Callable[[StepwellError], None]) -> None:
        self._bus = bus
        self._database = database
        self._fatal = fatal
        self._waiting: set[Future[Answer | str]] = set()
        self._caller = Caller(bus, lambda error: self._give_up(str(error)))
        self._closed = False
        self._problem: str | None = None
        self._stall: str | None = None
        self._check()
        self._monitor = Loop("monitor", self._check, pause=0.25).start()

    async def command(self, command: Command | Piece) -> Answer:
        if self._problem:  # It may have passed since the last check.
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.to_thread(self._check), _SURVEY_SECONDS)
        answer = self._problem or await self._ask(command)
        if isinstance(answer, str):
            raise outcome_unknown(answer)
        return answer

    def problem(self) -> str | None:
        return self._problem

    def stall(self) -> str | None:
        return self._stall

    async def survey(self) -> Survey | None:
        try:
            return await asyncio.wait_for(asyncio.to_thread(self._survey), _SURVEY_SECONDS)
        except (BusError, TimeoutError):
            return None

    def watch(self, wake: Callable[[News], None]) -> Stop:
        return self._bus.watch(wake)

    def listen(self, receive: Callable[[bytes], None]) -> Listener:
        return self._bus.listen(receive)

    def close(self) -> None:
        self._closed = True
        self._monitor.stop()
        self._give_up("Stepwell is shutting down")
        self._caller.close()

    async def _ask(self, command: Command | Piece) -> Answer | str:
        """The answer, or why there is none."""
        future: Future[Answer | str] = Future()
        deadline = clock.now() + _COMMAND_SECONDS * clock.SECOND
        inbox: InboxName = "uploads" if isinstance(command, Piece) else "writes"
        request_id = self._caller.start(inbox, command, partial(_settle, future), deadline)
        self._waiting.add(future)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(future), _COMMAND_SECONDS)
        except TimeoutError:
            return "The writer did not answer in time"
        finally:
            self._waiting.discard(future)
            self._caller.cancel(request_id)

    def _give_up(self, cause: str) -> None:
        for future in self._waiting.copy():
            _settle(future, cause)

    def _survey(self) -> Survey:
        return Survey(self._bus.roster.workers(), self._bus.roster.reported())

    def _check(self) -> None:
        before = self._problem
        self._diagnose()
        if self._problem:
            self._give_up(self._problem)
        if self._problem != before and not self._closed:
            if self._problem:
                log.warning("api.waiting", extra={"fields": {"reason": self._problem}})
            else:
                log.info("api.ready")

    def _diagnose(self) -> None:
        roster = self._bus.roster
        try:
            writer = roster.writer()
            registered = writer.store_id if writer else roster.store_id()
            epoch = writer.epoch if writer else roster.epoch(registered) if registered else 0
            own = self._database.identity()  # Last: a writer stores its epoch, then registers it.
            if registered == own.store_id and own.epoch < epoch and not own.is_copy:
                self._database.refuse(superseded())
                raise superseded()
        except BusError as error:
            self._problem = f"The broker is down: {error}".rstrip(".")
        except StepwellError as error:
            self._problem = error.message.rstrip(".")
            if error.code != Code.STORE_UNAVAILABLE:
                self._fatal(error)
        else:
            self._stall = writer.stall if writer else None
            if registered not in (None, own.store_id):
                self._problem = "The namespace belongs to another database"
                self._fatal(namespace_taken())
            elif not writer:
                self._problem = "The writer is down"
            elif own.is_copy or own.epoch > epoch:
                self._problem = "The namespace's writer does not serve this restored database yet"
            else:
                self._problem = writer.problem


def _settle(future: Future[Answer | str], answer: Answer | str) -> None:
    with suppress(InvalidStateError):
        future.set_result(answer)


def superseded() -> StepwellError:
    return StepwellError(
        Code.STORE_SUPERSEDED,
        "A restored copy of this database has taken its place in this namespace. Give --db that "
        "copy. To go back to this file, and lose all that the copy has done since, stop that "
        "writer and `stepwell restore` this file.",
    )


def namespace_taken() -> StepwellError:
    return StepwellError(
        Code.STORE_NAMESPACE_MISMATCH,
        "This namespace belongs to another database. Give --db the file that its writer uses, or "
        "choose another --namespace. If that database is gone for good, delete the key "
        "NAMESPACE:store, and NAMESPACE:events, from Redis.",
    )
