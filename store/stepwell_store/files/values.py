"""Files as tools and clients see them."""

import hashlib
from dataclasses import dataclass, field

from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.resources import Content
from stepwell_store.protocol.resources import FileInfo as FileInfo


def digest(data: bytes) -> bytes:
    """The hash that names content."""
    return hashlib.sha256(data).digest()


@dataclass(frozen=True, slots=True)
class Deletion:
    """The version at which a file was deleted."""

    path: str
    version: int
    deleted: bool = True


@dataclass(frozen=True, slots=True)
class File(FileInfo):
    """One version of a file. `content` is `str` for text and `bytes` for anything else."""

    content: Content = field(repr=False)

    @property
    def data(self) -> bytes:
        return self.content.encode() if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        if isinstance(self.content, bytes):
            raise StepwellError(
                Code.ARTIFACT_NOT_TEXT,
                f"{quoted(self.path)} is binary ({self.mime_type}), not UTF-8 text. "
                "Read it as bytes, or replace it whole.",
            )
        return self.content
