"""Runs and tokens over time, from sums that the store keeps, in a bounded number of buckets."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from stepwell_store.db.database import Connection, rows
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import JsonObject

_MINUTE = 60 * clock.SECOND
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_WIDTHS = (_MINUTE, 5 * _MINUTE, _HOUR, 3 * _HOUR, _DAY, 4 * _DAY)
_MOST_BUCKETS = 120
_WHOLE_STORE = 0

_FLOWS = ("submitted", "completed", "failed", "cancelled")
_LEVELS = ("queued", "running")
_RUNS = (*_FLOWS, *_LEVELS)
_USAGE = ("requests", "inputTokens", "outputTokens")

_SUMMED = f"""SELECT start, {", ".join(_RUNS)} FROM json_each(?) starts
    CROSS JOIN activity ON span = ? AND start = starts.value AND tenant = ?"""
_RECENT = f"""SELECT minute, {", ".join(f"sum({name})" for name in _RUNS)}
    FROM recent_activity WHERE ?1 IS NULL OR tenant = ?1 GROUP BY minute"""
_TOKENS = """SELECT start, sum(requests), sum(input_tokens), sum(output_tokens)
    FROM usage {} span = ? AND start >= ? AND start < ? GROUP BY start"""


def over_time(
    db: Connection, since: int | None, until: int | None, tenant: str | None, now: int
) -> JsonObject:
    """Fills in `Activity`. The period is widened to whole buckets, and cut to what is kept."""
    kept = dict(rows(db, "SELECT span, span * kept FROM activity_spans WHERE span"))
    until = now + 1 if until is None else min(until, now + 1)
    since = max(until - _HOUR if since is None else since, now - kept[_DAY] + _WIDTHS[-1])
    width, span = _resolution(kept, since, until, now)
    first = since - since % width
    starts = range(first, until if since < until else first, width)

    recent = rows(db, _RECENT, tenant)
    changes = [*_summed(db, span, range(first, now + 1, span), tenant), *recent]
    runs = _by_bucket(changes, _RUNS, width)
    usage = _by_bucket(_tokens(db, span, first, first + len(starts) * width, tenant), _USAGE, width)

    # Only the present levels are stored, so earlier ones are found by undoing changes.
    levels: Counter[str] = Counter()
    for _, *amounts in (*_summed(db, 0, [0], tenant), *recent):
        levels.update(dict(zip(_RUNS, amounts, strict=True)))
    buckets = []
    for start in reversed(range(first, now + 1, width)):
        if start in starts:
            buckets.append(
                {"start": clock.iso(start)}
                | {name: runs[start][name] for name in _FLOWS}
                # A clock that was set back can date a run's end before its start.
                | {name: max(levels[name], 0) for name in _LEVELS}
                | {name: usage[start][name] for name in _USAGE}
            )
        levels.subtract(runs[start])
    return {"bucketSeconds": width // clock.SECOND, "buckets": buckets[::-1]}


def _resolution(kept: dict[int, int], since: int, until: int, now: int) -> tuple[int, int]:
    """The narrowest buckets that will do, and the span of the sums that they are made of."""
    for width in _WIDTHS:
        span = max(each for each in kept if width % each == 0)
        if until - since <= _MOST_BUCKETS * width and now - kept[span] <= since - since % width:
            break
    return width, span


def _summed(
    db: Connection, span: int, starts: Iterable[int], tenant: str | None
) -> list[tuple[int, ...]]:
    owner = _WHOLE_STORE if tenant is None else tenant
    return rows(db, _SUMMED, codec.dumps(list(starts)).decode(), span, owner)


def _tokens(
    db: Connection, span: int, start: int, end: int, tenant: str | None
) -> list[tuple[int, ...]]:
    if tenant is None:
        return rows(db, _TOKENS.format("WHERE"), span, start, end)
    sql = _TOKENS.format("INDEXED BY usage_by_tenant WHERE tenant = ? AND")
    return rows(db, sql, tenant, span, start, end)


def _by_bucket(
    found: Iterable[tuple[int, ...]], names: tuple[str, ...], width: int
) -> defaultdict[int, Counter[str]]:
    sums: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for start, *amounts in found:
        sums[start - start % width].update(dict(zip(names, amounts, strict=True)))
    return sums
