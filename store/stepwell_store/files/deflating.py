"""Telling what is worth deflating, for archives and patches."""

import zlib

_SAMPLES = 8
_SAMPLE_BYTES = 1024


def level_for(data: bytes) -> int:
    """zlib's quickest level, or 0, which only copies, if samples of `data` do not shrink."""
    step = len(data) // _SAMPLES
    if step < 4 * _SAMPLE_BYTES:
        return 1
    sample = b"".join(data[n * step : n * step + _SAMPLE_BYTES] for n in range(_SAMPLES))
    return int(len(zlib.compress(sample, 1)) < 0.95 * len(sample))
