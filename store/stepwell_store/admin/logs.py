"""Queries for logs that break a rule, as in `invariants`."""

from stepwell_store.protocol.logs import ATTEMPT_BYTES

QUERIES = [
    """SELECT format('the log %d belongs to no run', id) FROM logs
    WHERE run NOT IN (SELECT id FROM runs)""",
    f"""SELECT format('the log of %s:%d cannot be read, or is too long', r.name, l.step)
    FROM logs l JOIN runs r ON r.id = l.run
    WHERE iif(json_valid(body), json_type(body, '$.records') IS NOT 'array', 1)
        OR length(CAST(body AS BLOB)) > {ATTEMPT_BYTES}""",
]
