"""Live text, as it crosses the bus. It is never stored."""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from stepwell_store.protocol import codec

DELTA_CHARACTERS = 16_384
"""The most in one delta. However it is escaped, that fits what one connection may hold."""


class Attempt(NamedTuple):
    """One of a run's attempts. A later one compares greater."""

    step: int
    number: int


class Delta(NamedTuple):
    run_id: str
    attempt: Attempt
    offset: int
    """In code points of the attempt's text."""
    text: str


def encode(deltas: Iterable[Delta]) -> bytes:
    return codec.dumps([(run, *attempt, offset, text) for run, attempt, offset, text in deltas])


def decode(frame: bytes, run_ids: Container[str]) -> Iterator[Delta]:
    """The deltas of those runs. Raises `ValueError` or `TypeError` for a damaged frame."""
    for run_id, step, number, offset, text in codec.loads(frame):
        if run_id in run_ids:
            if not (type(step) is type(number) is type(offset) is int and type(text) is str):
                raise TypeError("a delta has a field of the wrong type")
            yield Delta(run_id, Attempt(step, number), offset, text)
