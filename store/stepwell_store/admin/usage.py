"""Queries for sums of tokens that do not add up, as in `invariants`."""

from collections.abc import Iterator
from itertools import pairwise

from stepwell_store.protocol.events import EventType
from stepwell_store.read.usage import MOST_TOKENS, SPANS, TOKENS

_IS_CHARGED = f"""e.type IN ('{EventType.MODEL_RESPONSE}', '{EventType.COMPACTED}')
    AND json_valid(e.payload)"""
_REPORTED = {
    column: f"""iif(json_type(e.payload, '$.usage.{key}') = 'integer'
        AND e.payload ->> '$.usage.{key}' BETWEEN 0 AND {MOST_TOKENS},
        e.payload ->> '$.usage.{key}', 0)"""
    for column, key in TOKENS.items()
}
_SUMMED = ("requests", *TOKENS)
_DATE = "datetime(u.start / 1000000, 'unixepoch')"


def queries() -> Iterator[tuple[str, str]]:
    yield from (("run_usage", sql) for sql in _of_runs())
    yield "usage", _of_events()
    for shorter, longer in pairwise(SPANS):
        yield from (("usage", sql) for sql in _of_spans(shorter, longer))


def _of_runs() -> Iterator[str]:
    yield """SELECT format('tokens are counted for run %d, which is missing', run) FROM run_usage
        WHERE run NOT IN (SELECT id FROM runs)"""
    yield f"""SELECT format('the tokens of run %s differ from its events and children', r.name)
        FROM runs r JOIN workspaces w ON w.id = r.workspace AND w.deleted_at IS NULL
            LEFT JOIN run_usage u ON u.run = r.id
        WHERE ({", ".join(f"coalesce(u.{column}, 0)" for column in TOKENS)}) IS NOT (
            SELECT {", ".join(f"total({column})" for column in TOKENS)} FROM (
                SELECT {", ".join(f"{_REPORTED[column]} AS {column}" for column in TOKENS)}
                FROM events e WHERE e.run = r.id AND {_IS_CHARGED}
                UNION ALL SELECT {", ".join(TOKENS)}
                FROM runs child CROSS JOIN run_usage ON run = child.id WHERE parent = r.id))"""


def _of_events() -> str:
    """Usage outlives events, so it may be more than they show, but never less."""
    covers = " AND ".join(f"{column} >= {reported}" for column, reported in _REPORTED.items())
    return f"""SELECT format('the tokens of the event at position %d are not counted', position)
        FROM events e WHERE {_IS_CHARGED}
            AND (type = '{EventType.MODEL_RESPONSE}' OR {" OR ".join(_REPORTED.values())})
            AND NOT EXISTS (SELECT 1 FROM usage
                WHERE span = {SPANS[0]} AND start = e.created_at AND {covers})"""


def _of_spans(shorter: int, longer: int) -> Iterator[str]:
    alike = "tenant = u.tenant AND model = u.model"
    yield f"""SELECT format('the sums for %Q over {longer // 1_000_000} s from %s are wrong',
            model, {_DATE})
        FROM usage u WHERE span = {longer} AND ({", ".join(_SUMMED)}) IS NOT (
            SELECT {", ".join(f"sum({column})" for column in _SUMMED)}
            FROM usage INDEXED BY usage_by_tenant WHERE {alike} AND span = {shorter}
                AND start >= u.start AND start < u.start + {longer})"""
    yield f"""SELECT format('what %Q used at %s is in no sum over {longer // 1_000_000} s',
            model, {_DATE})
        FROM usage u WHERE span = {shorter} AND NOT EXISTS (SELECT 1 FROM usage
            WHERE {alike} AND span = {longer} AND start = u.start - u.start % {longer})"""
