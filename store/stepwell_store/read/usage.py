"""Tokens by tenant and model, over any period, from sums over nested spans of time."""

from collections.abc import Iterator
from itertools import pairwise

from stepwell_store.db.database import Connection
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.resources import TokenUsage, json_keys

_MINUTE = 60 * clock.SECOND
_DAY = 24 * 60 * _MINUTE

SPANS = (1, _MINUTE, 60 * _MINUTE, _DAY, 32 * _DAY)
"""In microseconds. Each is a multiple of the one before. To change them takes a migration."""
TOKENS = json_keys(TokenUsage)
"""For each kind of token, its column and its key in JSON."""
MOST_TOKENS = 2**32 - 1
"""Of one kind in one request. A larger count is no true one, and would make the sums overflow."""
NO_TENANT = ""

_KEYS = ("tenant", "model", "requests", *TOKENS.values())
_SUMS = f"""SELECT nullif(tenant, ''), model, sum(requests),
        {", ".join(f"sum({column})" for column in TOKENS)}
    FROM json_each(?1) part CROSS JOIN usage {{}} span = part.value ->> 0
        AND start >= part.value ->> 1 AND start < part.value ->> 2
    GROUP BY tenant, model ORDER BY tenant, model"""


def totals(
    db: Connection, since: int | None = None, until: int | None = None, tenant: str | None = None
) -> list[JsonObject]:
    """Fills in `ModelUsage`. `since` is inclusive, and `until` is not."""
    end = 2**62 if until is None else until
    parts = codec.dumps(list(_parts(since or 0, end))).decode()
    if tenant is None:
        found = db.execute(_SUMS.format("WHERE"), (parts,))
    else:
        sql = _SUMS.format("INDEXED BY usage_by_tenant WHERE tenant = ?2 AND")
        found = db.execute(sql, (parts, tenant))
    return [dict(zip(_KEYS, row, strict=True)) for row in found]


def _parts(start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Cuts a period into stretches of the longest spans that fit: a span, a start and an end."""
    for span, longer in pairwise(SPANS):
        first, last = start + -start % longer, end - end % longer
        if first >= last:
            yield span, start, end
            return
        yield from ((span, start, first), (span, last, end))
        start, end = first, last
    yield SPANS[-1], start, end
