"""Moving chunks between a process and the object store. The writer only hears their names."""

from dataclasses import replace

from stepwell_store.files.content import digest
from stepwell_store.files.streams import chunks_of
from stepwell_store.objects.bucket import Bucket
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Piece, Remote, StoredChunk


def belongs_in_a_bucket(piece: Piece) -> bool:
    """A file of one chunk is ordinary content."""
    is_small = piece.whole and piece.start + piece.size <= limits.CHUNK_BYTES
    return bool(piece.sizes) and not is_small


def offer(bucket: Bucket, piece: Piece) -> Piece:
    """The piece without its bytes. Until the writer has taken it, it answers with places."""
    hashes = [digest(chunk).hex() for chunk in chunks_of(piece)]
    return replace(piece, data=b"", remote=Remote(bucket.url, hashes))


def store(bucket: Bucket, piece: Piece, offered: Piece, places: Json) -> Piece:
    """Put the chunks in their places, and give the piece that says so.

    One that the writer knows is sent too unless its object is whole, which mends other files.
    """
    wanted = {
        name: (chunk, is_known)
        for (name, is_known), chunk in zip(places, chunks_of(piece), strict=True)
    }

    def put(name: str) -> None:
        chunk, is_known = wanted[name]
        if not is_known or bucket.get(name, len(chunk)) != bytes(chunk):
            bucket.put(name, chunk)

    bucket.each(put, wanted, writes=True)
    assert offered.remote
    return replace(offered, remote=replace(offered.remote, names=[name for name, _ in places]))


def fetch(bucket: Bucket | None, path: str, chunks: list[StoredChunk], start: int) -> bytes:
    """The file's bytes from `start` to the end of the last chunk."""
    if bucket is None:
        raise not_configured(f"{quoted(path)} is")
    try:
        parts = checked(bucket, chunks)
    except ValueError as error:
        raise StepwellError(
            Code.STORE_DAMAGED,
            f"{quoted(path)} is damaged: {error}. Put the object back, or run `stepwell verify`.",
        ) from None
    return b"".join([memoryview(parts[0])[start - chunks[0].start :], *parts[1:]])


def checked(bucket: Bucket, chunks: list[StoredChunk]) -> list[bytes]:
    """Raises `ValueError` for an object that is missing or changed."""

    def get(chunk: StoredChunk) -> bytes:
        data = bucket.get(chunk.name, chunk.size)
        if data is None or digest(data).hex() != chunk.content_hash:
            fault = "is missing" if data is None else "has changed"
            raise ValueError(f"its object {bucket.url}/{chunk.name} {fault}")
        return data

    return bucket.each(get, chunks)


def not_configured(subject: str) -> StepwellError:
    return StepwellError(
        Code.STORAGE_NOT_CONFIGURED,
        f"{subject} in an object store, but the project has no [storage] url. Put it back in "
        "stepwell.toml, or name the project with --project.",
    )
