"""The times of a cron line in a time zone, as the store keeps times."""

from datetime import datetime
from functools import cache, lru_cache

from stepwell_store.protocol import clock
from stepwell_store.protocol.errors import quoted

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def checked_line(text: str) -> str:
    """Without stray spaces. Raises `ValueError` if it is malformed, or matches no time."""
    from cronsim import CronSimError

    line = " ".join(text.split())
    if line.startswith("@"):
        _check_alias(line)
    try:
        first = after(line, "UTC", clock.now())
    except CronSimError as error:
        raise ValueError(
            f"{quoted(line)} is not a cron line ({str(error).lower()}). Give a minute, an hour, "
            "a day of the month, a month and a day of the week, as in '30 2 * * *'"
        ) from None
    if first is None:
        raise ValueError(f"the cron line {quoted(line)} matches no day in the next 50 years")
    return line


def _check_alias(line: str) -> None:
    """cronsim knows no aliases, and would only count the fields."""
    name, _, rest = line.partition(" ")
    if name.lower() == "@every":
        cause = (
            "'@every' is not supported. Give an interval as a step, as in '*/5 * * * *' for every "
            "five minutes, or '*/5 * * * * *' for every five seconds"
        )
    elif name.lower() not in _ALIASES:
        cause = f"there is no alias {quoted(name)}. Give one of {', '.join(_ALIASES)}"
    elif rest:
        cause = f"nothing may follow {quoted(name)}"
    else:
        return
    raise ValueError(f"{quoted(line)} is not a cron line: {cause}")


def checked_zone(name: str) -> str:
    """In its proper letter case. Raises `ValueError` if there is none of that name."""
    if found := _zones().get(name.strip().lower()):
        return found
    raise ValueError(f"there is no time zone {quoted(name)}. Give a name such as 'Europe/Paris'")


@cache
def _zones() -> dict[str, str]:
    from zoneinfo import available_timezones

    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def after(line: str, zone: str, moment: int) -> int | None:
    """The first time that is later than `moment`."""
    second = _after(line, zone, moment // clock.SECOND)
    return None if second is None else second * clock.SECOND


def latest(line: str, zone: str, first: int, now: int) -> int:
    """The last time up to `now`, given one such time.

    It bisects, because cronsim in reverse disagrees with itself around a change of the clocks.
    """
    while (following := after(line, zone, first)) is not None and following <= now:
        middle = (following + now) // 2
        found = after(line, zone, middle)
        first, now = (found, now) if found is not None and found <= now else (following, middle)
    return first


@lru_cache(maxsize=256)
def _after(line: str, zone: str, second: int) -> int | None:
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    line = _ALIASES.get(line.lower(), line)
    start = datetime.fromtimestamp(second - second % 60 - 1, ZoneInfo(zone))
    offsets = sorted(CronSim(line, start).seconds)
    # cronsim minds daylight saving only in lines of five fields, so the seconds are added here.
    for minute in CronSim(" ".join(line.split()[-5:]), start):
        base = int(minute.timestamp())
        if base + offsets[-1] > second:  # In a repeated hour it also gives times that have passed.
            return next(base + offset for offset in offsets if base + offset > second)
    return None
