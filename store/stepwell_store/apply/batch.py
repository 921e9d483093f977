"""One transaction of the writer: its positions, its clock, and what it leaves to do afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stepwell_store.apply.timekeeper import next_date
from stepwell_store.db import documents
from stepwell_store.db.database import Connection, insert
from stepwell_store.db.documents import Owner
from stepwell_store.protocol.events import EventType


@dataclass(frozen=True)
class Policy:
    """The project's settings that the writer enforces."""

    lease_seconds: float
    max_write_bytes: int


@dataclass
class Effects:
    """What the writer acts on once the batch is on disk."""

    claims: dict[str, bool] = field(default_factory=dict)
    """For each token that was granted or voided, whether it is live after the last of those."""
    claimed_queues: list[str] = field(default_factory=list)
    backlog_changed: bool = False
    needs_sweep: bool = False

    def add(self, other: "Effects") -> None:
        self.claims |= other.claims
        self.claimed_queues += other.claimed_queues
        self.backlog_changed |= other.backlog_changed
        self.needs_sweep |= other.needs_sweep


@dataclass
class Batch:
    db: Connection
    policy: Policy
    position: int
    now: int
    """The date that events and rows get."""
    steady: int
    """The time that waits count from."""
    effects: Effects = field(default_factory=Effects)

    def tick(self) -> None:
        self.now = next_date(self.db, self.now)

    def append_event(
        self,
        workspace: int,
        kind: EventType,
        payload: Mapping[str, object] | None,
        run: int | None = None,
        sequence: int | None = None,
    ) -> int:
        """Gives its position. A file's event has no payload, since it has a row in `versions`."""
        self.position += 1
        refs, text = False, None
        if payload is not None:
            refs, text = documents.pack(self.db, Owner.EVENT, self.position, payload)
        return insert(
            self.db,
            "events",
            position=self.position,
            workspace=workspace,
            run=run,
            sequence=sequence,
            type=kind,
            created_at=self.now,
            refs=refs,
            payload=text,
        )
