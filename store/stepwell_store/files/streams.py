"""Cutting a streamed file into the pieces that travel to the writer."""

import codecs
import hashlib
from itertools import accumulate, pairwise

from stepwell_store.protocol import clock, limits
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Entry, Piece, Whole

PIECE_BYTES = 2 * limits.MIB
"""How much to give `Cutter.cut` at once. The writer commits about this much between two batches."""


class Cutter:
    """One upload's state. Where it cuts follows the content, so an edit changes few chunks."""

    def __init__(self, is_kept: bool = False) -> None:
        self.upload_id = clock.new_id("upl")
        self.size = 0
        """How much is in the pieces so far."""
        self._is_kept = is_kept
        self._hash = hashlib.sha256()
        self._decoder: codecs.IncrementalDecoder | None = codecs.getincrementaldecoder("utf-8")()

    def cut(self, data: bytes | bytearray, is_last: bool, received: int) -> Piece:
        """A piece of the bytes from `size` on. What it leaves over must be given again.

        The writer has answered for `received` bytes. It must have all others before the last piece.
        """
        if self.size + len(data) <= limits.CHUNK_BYTES:  # A small file is one chunk.
            sizes = [len(data)] * is_last
        else:
            from pyfastcdc import FastCDC  # A megabyte, which most processes never need.

            cuts = FastCDC(limits.CHUNK_BYTES // 4, max_size=limits.CHUNK_BYTES).cut_buf(data)
            sizes = [chunk.length for chunk in cuts][: None if is_last else -1]
        start, taken = self.size, memoryview(data)[: sum(sizes)]
        self.size += len(taken)
        self._hash.update(taken)
        if self._decoder:
            try:
                self._decoder.decode(taken, is_last)
            except UnicodeDecodeError:
                self._decoder = None
        is_utf8 = self._decoder is not None
        whole = Whole(self._hash.hexdigest(), is_utf8, self._is_kept) if is_last else None
        return Piece(self.upload_id, None, start, received, sizes, whole, taken)


def chunks_of(piece: Piece) -> list[memoryview]:
    data = memoryview(piece.data)
    return [data[start:end] for start, end in pairwise(accumulate(piece.sizes, initial=0))]


def as_entry(upload_id: str, size: int, content_hash: str, is_utf8: bool) -> Entry:
    """A whole upload. Its ID stands as the path, and `is_text` says that it is UTF-8."""
    is_streamed = size > limits.CHUNK_BYTES
    return Entry(upload_id, 0, None, size, content_hash, is_utf8, is_streamed=is_streamed)


def too_large(subject: str, max_bytes: int) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_TOO_LARGE,
        f"{subject} is over {max_bytes:,} bytes, which is the most that a file may have. Split it, "
        "or raise artifacts.max_file_bytes in stepwell.toml and restart Stepwell.",
    )
