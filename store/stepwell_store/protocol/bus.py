"""The bus, as its users see it. It may lose, repeat, delay or reorder anything that it carries."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, TypeAlias

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Answer, Command, Piece

InboxName: TypeAlias = Literal["writes", "queries", "leases", "uploads"]
"""The writer's inboxes. Served apart, reads and renewals wait for no commit, and no step for a
large file."""

News: TypeAlias = Literal["events", "ends"]
"""What a commit made: events, among which "ends" has the end of a run."""
Stop: TypeAlias = Callable[[], None]


def outcome_unknown(cause: str) -> StepwellError:
    """For a request that got no answer, and may yet have been committed."""
    return StepwellError(
        Code.STORE_UNAVAILABLE,
        f"{cause}. The outcome is unknown: repeat the request, with the same idempotency key if it "
        "submits runs.",
    )


class BusError(Exception):
    """The bus cannot be reached, or refused. Whatever was being sent may have arrived."""


@dataclass(frozen=True)
class Identity:
    """What tells a database from others, and from its own copies."""

    store_id: str
    epoch: int
    """The position at which it went on after its last restore, or 0. The highest is current."""
    is_copy: bool
    """No writer has taken it over yet, so its epoch is still its original's."""


@dataclass(frozen=True)
class Presence:
    """What a live writer says of itself."""

    store_id: str
    instance: str
    problem: str | None = None
    """Why it cannot commit."""
    stall: str | None = None
    """Why work has stopped, though runs may still be accepted."""
    epoch: int = 0


@dataclass(frozen=True)
class Worker:
    host: str
    pid: int
    queues: tuple[str, ...]
    slots: int
    free_slots: int = field(default=0, compare=False)
    is_stopping: bool = field(default=False, compare=False)
    process: int = field(default=0, compare=False)
    """Each of a worker's processes speaks for its own share of the slots."""

    @classmethod
    def from_json(cls, fields: JsonObject) -> "Worker":
        return replace(cls(**fields), queues=tuple(fields["queues"]))


def whole_workers(shares: Iterable[Worker]) -> list[Worker]:
    free: Counter[Worker] = Counter()
    for share in shares:
        free[share] += share.free_slots
    return [replace(worker, free_slots=count) for worker, count in free.items()]


@dataclass(frozen=True)
class Survey:
    """What only the bus can tell an operator."""

    workers: list[Worker]
    metrics: bytes | None
    """The writer's, in Prometheus's text format."""


class Mailbox(Protocol):
    def receive(self, timeout: float) -> bytes | None:
        """Wait for the next frame of replies."""

    def close(self) -> None:
        """Also ends a `receive` that is waiting."""


class Listener(Protocol):
    def catch_up(self) -> None:
        """Wait until all that was published before has been received, or for some seconds."""

    def close(self) -> None: ...


class CallersRoster(Protocol):
    def writer(self) -> Presence | None:
        """The writer, if one has registered lately."""

    def heartbeat(self, worker: Worker, is_present: bool) -> None:
        """Say, about once a second, that a worker is there; or once, that it has left."""


class CallersBus(Protocol):
    """All that a worker needs of the bus."""

    @property
    def roster(self) -> CallersRoster: ...

    def send(self, inbox: InboxName, frame: bytes, /) -> None:
        """A frame holds one or more requests."""

    def mailbox(self, address: str) -> Mailbox: ...

    def publish(self, frame: bytes, /) -> None:
        """Send live text to whoever listens now, past the writer."""


class Roster(CallersRoster, Protocol):
    """Who is present in the namespace. Entries expire unless they are renewed."""

    def register(self, presence: Presence, has_served: bool = False) -> Presence:
        """Renew the writer's presence. Gives another's instead, if the namespace is theirs.

        It is theirs for good if their epoch is higher. A writer that `has_served` displaces one of
        a lower epoch, which can only have got in because the bus forgot.
        """

    def withdraw(self, presence: Presence) -> None: ...

    def store_id(self) -> str | None:
        """The database that this namespace belongs to, whether or not its writer is up."""

    def epoch(self, store_id: str) -> int:
        """The highest under which that database has served this namespace."""

    def workers(self) -> list[Worker]:
        """For health checks and operators. Nothing in the protocol depends on it."""

    def report(self, metrics: bytes) -> None:
        """Leave the writer's metrics for the API. They last about as long as its presence."""

    def reported(self) -> bytes | None: ...


class Bus(CallersBus, Protocol):
    """Carries requests to the writer, and its replies and its news of commits back."""

    @property
    def roster(self) -> Roster: ...

    def receive(self, inbox: InboxName, count: int, size: int, timeout: float) -> list[bytes]:
        """Wait for one frame, then take those behind it until `count` or `size` is reached."""

    def reply(self, replies: dict[str, bytes], news: News | None = None) -> None:
        """Send each address its replies, and tell the watchers of a commit.

        The replies of a writer whose epoch has been passed are dropped.
        """

    def watch(self, wake: Callable[[News], None]) -> Stop:
        """Call `wake` after commits, and with "ends" whenever news may have been missed."""

    def listen(self, receive: Callable[[bytes], None]) -> Listener:
        """`receive` gets what is published, on any thread, and must not block."""

    def close(self) -> None: ...


class Guarded(Protocol):
    """The API's database."""

    def identity(self) -> Identity:
        """Raises `store.unavailable` while there is no database."""

    def refuse(self, error: StepwellError) -> None:
        """Fail every read from now on."""


class WriterLink(Protocol):
    """All that the API needs of the bus."""

    async def command(self, command: Command | Piece) -> Answer:
        """Raises `store.unavailable` when there is no answer; the outcome is then unknown."""

    def problem(self) -> str | None:
        """Why no run can be accepted now, if so. Never blocks."""

    def stall(self) -> str | None:
        """Why work has stopped, if the writer says so. Never blocks."""

    async def survey(self) -> Survey | None:
        """None if the bus does not answer promptly."""

    def watch(self, wake: Callable[[News], None]) -> Stop: ...

    def listen(self, receive: Callable[[bytes], None]) -> Listener: ...
