"""Sending a local file to the writer, ahead of the write event that will name it."""

import os
import threading
from contextlib import nullcontext
from typing import IO

from stepwell_store.files import streams
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import quoted
from stepwell_store.protocol.messages import Entry
from stepwell_worker.workspace.staging import Staging

_TURNS = threading.Semaphore(8)
"""Bounds the pieces that a process has in memory, and on the bus."""
_ONE_CHUNK_TURNS = threading.Semaphore(8)
"""Such files need no object store, so they do not wait behind those that do."""
_SMALL_BYTES = 64 * limits.KIB


def upload(staging: Staging, path: str, file: IO[bytes]) -> Entry:
    """For `Staging.attach`: its `path` is the upload's ID, and `is_text` says that it is UTF-8."""
    if (size := file.seek(0, os.SEEK_END)) > staging.max_file_bytes:
        raise streams.too_large(quoted(path), staging.max_file_bytes)
    cutter = streams.Cutter()
    turns = _ONE_CHUNK_TURNS if size <= limits.CHUNK_BYTES else _TURNS
    while True:
        with nullcontext() if size <= _SMALL_BYTES else turns:
            with staging:  # Only to stop once the attempt is over.
                file.seek(cutter.size)
            data = file.read(streams.PIECE_BYTES)
            piece = cutter.cut(data, len(data) < streams.PIECE_BYTES, cutter.size)
            staging.view.streams.send(piece)
            whole = piece.whole
            del data, piece
        if whole:
            return streams.as_entry(
                cutter.upload_id, cutter.size, whole.content_hash, whole.is_utf8
            )
