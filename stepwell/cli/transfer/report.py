"""What `push` and `pull` have in common."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LeftOut:
    path: str
    reason: str
    failed: bool
    """It should have been copied, as opposed to being left out by rule."""


@dataclass
class Transfer:
    written: list[str] = field(default_factory=list)
    unchanged: int = 0
    left_out: list[LeftOut] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)

    def skip(self, path: str, reason: str) -> None:
        self.left_out.append(LeftOut(path, reason, failed=False))

    def fail(self, path: str, reason: str) -> None:
        self.left_out.append(LeftOut(path, reason, failed=True))

    def sort(self) -> None:
        self.written.sort()
        self.deleted.sort()
        self.left_out.sort(key=lambda each: each.path)
