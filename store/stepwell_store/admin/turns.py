"""Queries for lines and gates that disagree with their runs, as in `invariants`."""

_LINES = "SELECT queue, gate, priority, tenant FROM lines"
_READY = "SELECT queue, gate, priority, tenant FROM runs WHERE state = 'ready'"

QUERIES = [
    f"""SELECT format('ready runs on the queue %Q have no line', queue)
    FROM ({_READY} EXCEPT {_LINES})""",
    f"""SELECT format('a line on the queue %Q has no runs', queue)
    FROM ({_LINES} EXCEPT {_READY})""",
    """SELECT format('the gate %Q has miscounted', name) FROM gates
    WHERE running != (SELECT count(*) FROM permits WHERE gate = name)
        OR counted != (SELECT count(*) FROM starts WHERE gate = name)""",
    """SELECT format('a permit of the gate %Q belongs to no live claim', gate) FROM (
        SELECT claim, gate FROM permits UNION SELECT claim, gate FROM starts WHERE claim NOT NULL
        EXCEPT SELECT claim, gate FROM runs WHERE claim IS NOT NULL)""",
    """SELECT format('run %s waits at a gate that is missing', name) FROM runs
    WHERE gate != '' AND gate NOT IN (SELECT name FROM gates)""",
]
