"""zstd frames, alone or as a delta against other content."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_Option = zstd.CompressionParameter
_SHORTEST_BASE = 8
"""The library takes no shorter dictionary."""
_QUICK_LEVEL, _CLOSE_LEVEL = 3, 9
_SMALL_BYTES = 1 << 17
"""Up to here the closer level is used. It saves a tenth more, and takes four times as long."""
_FAR_BYTES = 1 << 19


def can_be_base(size: int) -> bool:
    return size >= _SHORTEST_BASE


def compress(data: bytes, base: bytes | None = None) -> bytes:
    level = _CLOSE_LEVEL if len(data) <= _SMALL_BYTES else _QUICK_LEVEL
    options: dict[int, int] = {_Option.compression_level: level}
    if base is not None:
        options[_Option.window_log] = max((len(base) + len(data)).bit_length(), 10)
        # Without this, it finds few matches in a long base.
        options[_Option.enable_long_distance_matching] = int(len(base) > _FAR_BYTES)
    compressor = zstd.ZstdCompressor(options=options, zstd_dict=_prefix(base))
    return compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)


def decompress(frame: bytes, size: int, base: bytes | None = None) -> bytes:
    """Gives `size` bytes at most, however the frame is damaged. Raises `ValueError`."""
    try:
        return zstd.ZstdDecompressor(_prefix(base)).decompress(frame, size)
    except zstd.ZstdError as error:
        raise ValueError(str(error)) from None


def _prefix(base: bytes | None) -> tuple[zstd.ZstdDict, int] | None:
    return None if base is None else zstd.ZstdDict(base, is_raw=True).as_prefix
