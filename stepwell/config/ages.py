"""A length of time as users write it, such as `30d`."""

import re

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def seconds_of(age: str) -> float | None:
    """A capital M is no unit: it might mean months, and pruning would take it for minutes."""
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) *([smhdwSHDW])", age.strip())
    return float(found[1]) * _SECONDS[found[2].lower()] if found else None
