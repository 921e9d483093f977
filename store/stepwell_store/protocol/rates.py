"""A rate as users write it."""

import re
from typing import NamedTuple

_RATE = re.compile(r"\s*([0-9]{1,9})\s*/\s*([smh])\s*", re.IGNORECASE | re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600}


class Rate(NamedTuple):
    starts: int
    seconds: int


def parse_rate(text: object) -> Rate:
    found = _RATE.fullmatch(text) if isinstance(text, str) else None
    if found is None or not int(found[1]):
        raise ValueError('a rate is a whole number from 1, a slash, and s, m or h, such as "5/s"')
    return Rate(int(found[1]), _SECONDS[found[2].lower()])
