"""What a writer has counted since it started, in the form that reaches the API."""

from bisect import bisect_left
from dataclasses import dataclass, field

from stepwell_store.protocol import codec

_STEP_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)
_COMMIT_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_OUTCOMES = ("succeeded", "failed", "retried")


@dataclass(slots=True)
class Histogram:
    bounds: list[float]
    counts: list[int]
    """Not cumulative. The last is of the values past every bound."""
    total: float = 0

    @classmethod
    def over(cls, bounds: tuple[float, ...]) -> "Histogram":
        return cls(list(bounds), [0] * (len(bounds) + 1))

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


@dataclass(slots=True)
class Tallies:
    """Only the commit thread changes them, so counting takes no lock."""

    steps: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_OUTCOMES, 0))
    lapsed_leases: int = 0
    failed_commits: int = 0
    step_seconds: Histogram = field(default_factory=lambda: Histogram.over(_STEP_SECONDS))
    commit_seconds: Histogram = field(default_factory=lambda: Histogram.over(_COMMIT_SECONDS))
    batch_size: Histogram = field(default_factory=lambda: Histogram.over(_BATCH_SIZES))

    def encode(self) -> bytes:
        return codec.dumps(self)

    @classmethod
    def decode(cls, data: bytes) -> "Tallies":
        found = codec.loads(data)
        names = ("step_seconds", "commit_seconds", "batch_size")
        return cls(**found | {name: Histogram(**found[name]) for name in names})
