"""One transaction of the writer: its positions, its clock, and what it leaves to do afterwards."""

from dataclasses import dataclass, field

from stepwell_store import clock, documents
from stepwell_store.codec import JsonObject
from stepwell_store.database import Connection
from stepwell_store.documents import Owner


@dataclass(frozen=True)
class Policy:
    """The project's settings that the writer enforces."""

    lease_seconds: float
    max_write_bytes: int


@dataclass
class Effects:
    """What the writer acts on once the batch is on disk."""

    granted: list[str] = field(default_factory=list)
    voided: list[str] = field(default_factory=list)
    claimed_queues: list[str] = field(default_factory=list)
    backlog_changed: bool = False
    needs_sweep: bool = False

    def add(self, other: "Effects") -> None:
        self.granted += other.granted
        self.voided += other.voided
        self.claimed_queues += other.claimed_queues
        self.backlog_changed |= other.backlog_changed
        self.needs_sweep |= other.needs_sweep


@dataclass
class Batch:
    db: Connection
    policy: Policy
    position: int
    now: int
    effects: Effects = field(default_factory=Effects)

    def tick(self) -> None:
        """Move to a time later than any given out before, whatever the system's clock does."""
        self.now = max(clock.now(), self.now + 1)

    def append_event(
        self,
        workspace: int,
        run: int | None,
        sequence: int | None,
        kind: str,
        payload: JsonObject | None,
    ) -> int:
        self.position += 1
        refs, text = False, None
        if payload is not None:
            refs, text = documents.pack(self.db, Owner.EVENT, self.position, payload)
        self.db.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (self.position, workspace, run, sequence, kind, self.now, refs, text),
        )
        return self.position
