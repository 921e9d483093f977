"""Reading files of any size, staged or committed, in bounded memory."""

from collections.abc import Iterable, Iterator

from stepwell_store.files import rules
from stepwell_store.files.streams import PIECE_BYTES
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Entry
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import is_file

_BATCH_FILES = 500


def find(staging: Staging, path: str, version: int | None = None) -> Entry | None:
    """The file that is about to be read. The content of a small one comes with the answer."""
    if version is not None and (type(version) is not int or version < 1):
        raise StepwellError(Code.ARTIFACT_INVALID_VERSION, "A version is a whole number from 1.")
    entry = staging.latest(path, with_content=version is None)
    if entry and version is not None and version != entry.version:
        if version > entry.version:
            raise rules.no_such_version(path, version, entry.version)
        entry = staging.numbered(path, version)
    return entry if is_file(entry) else None


def part(staging: Staging, entry: Entry, start: int, size: int) -> bytes:
    """At least `size` bytes from `start`, if the file has that many."""
    with staging:
        if not entry.is_streamed:
            return _as_bytes(staging.content(entry))[start:]
    return staging.view.part(entry, start, size)  # Other threads need not wait.


def parts(staging: Staging, entry: Entry, start: int = 0) -> Iterator[bytes]:
    while start < (entry.size or 0):
        data = part(staging, entry, start, PIECE_BYTES)
        start += len(data)
        yield data


def with_parts(staging: Staging, entries: list[Entry]) -> Iterator[tuple[Entry, Iterable[bytes]]]:
    """Each file with its bytes. Small ones are fetched a batch at a time."""
    for batch in _batches(entries):
        keys = [entry.content_hash or "" for entry in batch if not entry.is_streamed]
        with staging:
            found = staging.contents(keys)
        for entry in batch:
            content = found.get(entry.content_hash or "")
            yield entry, parts(staging, entry) if content is None else [_as_bytes(content)]


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _batches(entries: list[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += entry.size or 0
        if len(batch) == _BATCH_FILES or size >= PIECE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
