"""What holds in every sound store, as queries that each describe the rows that break it.

A deleted workspace is removed piece by piece, so its rows may lack their neighbours. A store of
format 1 is checked as it is, so the rules for later tables and columns are kept apart.
"""

from collections.abc import Iterator

from stepwell_store.admin import logs, objects, schedules, tenants, turns, usage
from stepwell_store.db import blobs
from stepwell_store.db.documents import Owner
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.resources import RunStatus

_RUNS = "runs r JOIN workspaces w ON w.id = r.workspace AND w.deleted_at IS NULL"
_EVENTS = "events e JOIN workspaces w ON w.id = e.workspace AND w.deleted_at IS NULL"
_VERSIONS = "versions v JOIN workspaces w ON w.id = v.workspace"
_VERSION = "format('%Q version %d in workspace %s', v.path, v.version, w.name)"

# A table, the column that identifies its rows, a column that refers, and the table referred to.
_REFERENCES = (
    ("runs", "name", "workspace", "workspaces"),
    ("events", "position", "workspace", "workspaces"),
    ("versions", "position", "workspace", "workspaces"),
    ("messages", "position", "workspace", "workspaces"),
    ("refs", "owner", "blob", "blobs"),
    ("requests", "run", "run", "runs"),
    ("scripts", "id", "run", "runs"),
    ("steps", "number", "run", "runs"),
    ("run_terms", "run", "run", "runs"),
)

_DOCUMENTS = (
    (Owner.EVENT, "events", "position", "payload"),
    (Owner.REQUEST, "requests", "run", "body"),
    (Owner.SCRIPT, "scripts", "id", "body"),
    (Owner.MESSAGE, "messages", "position", "body"),
)

_LATER_REFERENCES = (
    ("waits", "subject", "run", "runs"),
    ("child_groups", "step", "run", "runs"),
    ("signals", "id", "run", "runs"),
    ("approvals", "name", "run", "runs"),
    ("held_files", "path", "approval", "approvals"),
)
_LATER_DOCUMENTS = (
    (Owner.SIGNAL, "signals", "id", "body"),
    (Owner.APPROVAL, "approvals", "id", "body"),
)

_RULES = {
    "store": [
        "SELECT format('it has %d rows, not one', count(*)) FROM store HAVING count(*) != 1",
        """SELECT format('its last position, %d, is behind its events', position) FROM store
        WHERE position < (SELECT max(position) FROM events)""",
    ],
    "workspaces": [
        """SELECT format('workspace %s inherits from one that is missing', name)
        FROM workspaces w, json_each(w.inherits) layer WHERE deleted_at IS NULL
            AND NOT EXISTS (SELECT 1 FROM workspaces WHERE id = abs(layer.value ->> 0))""",
        """SELECT format('workspace %s does not keep what it inherits from deletion', name)
        FROM workspaces w, json_each(w.inherits) layer
        WHERE deleted_at IS NULL AND layer.value ->> 0 > 0 AND NOT EXISTS (
            SELECT 1 FROM inheritances WHERE fork = w.id AND ancestor = layer.value ->> 0
                AND through = layer.value ->> 1)""",
        """SELECT format('the metadata of workspace %s is not JSON', name) FROM workspaces
        WHERE NOT json_valid(metadata)""",
    ],
    "versions": [
        f"""SELECT {_VERSION} || ' has no event' FROM {_VERSIONS} WHERE w.deleted_at IS NULL
        AND NOT EXISTS (SELECT 1 FROM events e WHERE e.position = v.position
            AND e.workspace = v.workspace AND e.type = iif(
                v.blob IS NULL, '{EventType.FILE_DELETED}', '{EventType.FILE_WRITTEN}'))""",
        f"""SELECT {_VERSION} || ' is from no settled step' FROM {_VERSIONS}
        WHERE w.deleted_at IS NULL AND NOT EXISTS (SELECT 1 FROM runs r CROSS JOIN steps s
            WHERE r.name = v.run_name AND r.workspace = v.workspace
                AND s.run = r.id AND s.number = v.step)""",
    ],
    "events": [
        f"""SELECT format('the event at position %d has no run', e.position) FROM {_EVENTS}
        WHERE e.type NOT LIKE 'workspace.%'
            AND NOT EXISTS (SELECT 1 FROM runs WHERE id = e.run AND workspace = e.workspace)""",
        f"""SELECT format('the event at position %d has lost its file version', e.position)
        FROM {_EVENTS} WHERE e.payload IS NULL
            AND NOT EXISTS (SELECT 1 FROM versions WHERE position = e.position)""",
    ],
    "runs": [
        f"""SELECT format('run %s does not have exactly the events 1 to %d', r.name, r.sequence)
        FROM {_RUNS} WHERE (1, r.sequence, r.sequence, r.position) IS NOT (
            SELECT min(sequence), max(sequence), count(*), max(position)
            FROM events WHERE run = r.id)""",
        f"""SELECT format('run %s is at step %d, but its settled steps differ', r.name, r.step)
        FROM {_RUNS} WHERE (1, r.step - 1, r.step - 1) IS NOT (
            SELECT coalesce(min(number), 1), coalesce(max(number), 0), count(*)
            FROM steps WHERE run = r.id)""",
        f"""SELECT format('run %s has lost its request, or its metadata', r.name) FROM {_RUNS}
        WHERE NOT EXISTS (SELECT 1 FROM requests
            WHERE run = r.id AND json_valid(metadata) IS NOT 0)""",
        f"""SELECT format('run %s has lost part of its script', r.name) FROM {_RUNS}
        WHERE coalesce(r.length, 0) != (SELECT total(iif(json_valid(body),
            json_array_length(body), 0)) FROM scripts WHERE run = r.id)""",
        f"""SELECT format('run %s is %s, but is scheduled as %Q', r.name, r.status, r.state)
        FROM {_RUNS} WHERE (r.state IS NULL) != (r.ended_at IS NOT NULL)
            OR (r.state IS NULL) = (r.status IN ('{RunStatus.QUEUED}', '{RunStatus.RUNNING}'))
            OR (r.state IS 'claimed') != (r.claim IS NOT NULL)""",
    ],
    "messages": [
        """SELECT format('the message at position %d has no event of run %s', position, run_name)
        FROM messages m JOIN workspaces w ON w.id = m.workspace AND w.deleted_at IS NULL
        WHERE NOT EXISTS (SELECT 1 FROM events e CROSS JOIN runs r
            WHERE e.position = m.position AND r.id = e.run AND r.name = m.run_name)""",
    ],
}

_IS_CHECKPOINT = """EXISTS (SELECT 1 FROM versions v CROSS JOIN checkpoints c
    WHERE v.position = checkpoint AND c.workspace = v.workspace AND c.position = v.position)"""
_IS_KEPT = """(w.deleted_at IS NULL OR EXISTS (SELECT 1 FROM inheritances WHERE ancestor = w.id))"""

_LATER_RULES = {
    "thread_terms": [
        """SELECT format('workspace %d is indexed by metadata, but is gone', t.workspace)
        FROM thread_terms t WHERE NOT EXISTS (
            SELECT 1 FROM workspaces w WHERE w.id = t.workspace AND w.deleted_at IS NULL)""",
    ],
    "checkpoints": [
        """SELECT format('checkpoint %d is at no version of its workspace', position)
        FROM checkpoints c WHERE NOT EXISTS (
            SELECT 1 FROM versions WHERE position = c.position AND workspace = c.workspace)""",
        f"""SELECT format('paths are listed for checkpoint %d, which is missing', checkpoint)
        FROM (SELECT checkpoint FROM checkpoint_files WHERE checkpoint >= 0
            UNION SELECT checkpoint FROM checkpoint_changes) WHERE NOT {_IS_CHECKPOINT}""",
        f"""SELECT format('workspace %d has a base, but is gone', -checkpoint)
        FROM (SELECT DISTINCT checkpoint FROM checkpoint_files WHERE checkpoint < 0)
        WHERE NOT EXISTS (SELECT 1 FROM workspaces w
            WHERE w.id = -checkpoint AND ({_IS_KEPT} OR w.id IN sweeps))""",
        f"""SELECT format('workspace %s has lost the base that it inherits', name) FROM workspaces w
        WHERE inherits ->> '$[#-1][0]' < 0 AND inherits ->> '$[#-1][1]' > 0 AND {_IS_KEPT}
            AND NOT EXISTS (SELECT 1 FROM checkpoint_files
                WHERE checkpoint = inherits ->> '$[#-1][0]')""",
    ],
    "churn": [
        """SELECT format('deletions are counted for workspace %d, which is gone', workspace)
        FROM churn WHERE NOT EXISTS (
            SELECT 1 FROM workspaces WHERE id = workspace AND deleted_at IS NULL)""",
    ],
    "messages": [
        f"""SELECT format('the message at position %d %s a compaction', e.position,
            iif(is_compaction, 'is wrongly marked as', 'is not marked as'))
        FROM messages m JOIN {_EVENTS} WHERE e.position = m.position
            AND is_compaction != (e.type = '{EventType.COMPACTED}')""",
        """SELECT format('the message at position %d has lost its attachment %Q',
            m.position, a.value ->> 'path')
        FROM messages m JOIN workspaces w ON w.id = m.workspace AND w.deleted_at IS NULL,
            json_each(iif(json_valid(m.body), m.body, '{}'), '$.attachments') a
        WHERE m.step IS NULL AND a.value ->> 'contentHash' IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM blobs WHERE hash = unhex(a.value ->> 'contentHash'))""",
    ],
    "runs": [
        f"""SELECT format('run %s is a child of no step', r.name) FROM {_RUNS} WHERE r.parent
        AND NOT EXISTS (SELECT 1 FROM child_groups
            WHERE run = r.parent AND step = r.parent_step AND r.id BETWEEN first AND last)""",
        f"""SELECT format('run %s waits for %s, but nothing would wake it', r.name, r.waiting_for)
        FROM {_RUNS} WHERE r.state = 'sleeping' AND r.waiting IS NOT NULL AND iif(
            r.waiting = 'held',
            NOT EXISTS (SELECT 1 FROM approvals
                WHERE run = r.id AND step = r.step AND holds_step AND status = 'pending'),
            NOT EXISTS (SELECT 1 FROM waits WHERE run = r.id)
                OR EXISTS (SELECT 1 FROM waits WHERE run = r.id AND due < r.ready_at))""",
    ],
    "steps": [
        f"""SELECT format('step %d of run %s has lost its result', s.number, r.name)
        FROM {_RUNS} JOIN steps s ON s.run = r.id WHERE r.workflow IS NOT NULL
            AND json_valid(s.ending) IS NOT 1
            AND NOT EXISTS (SELECT 1 FROM events WHERE position = s.position AND run = r.id)""",
    ],
    "waits": [
        f"""SELECT format('run %s has ended, but still waits', r.name) FROM {_RUNS}
        WHERE r.state IS NULL AND (
            (r.status != 'failed' AND EXISTS (SELECT 1 FROM waits WHERE run = r.id))
            OR EXISTS (SELECT 1 FROM approvals WHERE run = r.id AND status = 'pending'))""",
    ],
    "child_groups": [
        f"""SELECT format('the children of step %d of run %s are miscounted', g.step, r.name)
        FROM {_RUNS} JOIN child_groups g ON g.run = r.id
        WHERE (g.last - g.first + 1, g.unfinished, g.done_at IS NOT NULL) IS NOT (
            SELECT count(*), total(ended_at IS NULL), total(ended_at IS NULL) = 0 FROM runs
            WHERE id BETWEEN g.first AND g.last AND parent = g.run)""",
    ],
    "held_files": [
        """SELECT format('approval %s has lost its held change to %Q', a.name, c.value ->> 'path')
        FROM approvals a JOIN workspaces w ON w.id = a.workspace AND w.deleted_at IS NULL,
            json_each(iif(json_valid(a.body), a.body, '{}'), '$.changes') c
        WHERE a.status = 'pending' AND c.value ->> 'path' NOT IN (
            SELECT path FROM held_files WHERE approval = a.id)""",
        f"""SELECT format('the held change to %Q has lost its content', path)
        FROM held_files h LEFT JOIN blobs b ON b.id = h.blob
        WHERE h.hash IS NOT b.hash OR h.size IS NOT {blobs.SIZE}""",
    ],
    "chunks": [
        """SELECT format('manifest %d belongs to no content and no upload', manifest)
        FROM (SELECT manifest FROM chunks UNION SELECT manifest FROM object_chunks) c
        WHERE NOT EXISTS (SELECT 1 FROM blobs WHERE manifest = c.manifest)
            AND manifest NOT IN (SELECT manifest FROM uploads WHERE manifest NOT NULL)""",
        """SELECT format('manifest %d has lost its chunk at byte %d', manifest, start)
        FROM chunks c WHERE NOT EXISTS (SELECT 1 FROM blobs WHERE id = c.blob)""",
    ],
    "uploads": [
        f"""SELECT format('upload %s has lost its content', name)
        FROM uploads u LEFT JOIN blobs b ON b.id = u.blob
        WHERE u.blob IS NOT NULL AND u.size IS NOT {blobs.SIZE}""",
        """SELECT format('upload %s would never be freed', name) FROM uploads u
        WHERE due IS NULL AND NOT EXISTS (SELECT 1 FROM runs r
            WHERE r.id = u.run AND ended_at IS NULL AND (u.claim IS NULL OR u.claim = r.claim))""",
    ],
    "packing": [
        "SELECT format('it has %d rows, not one', count(*)) FROM packing HAVING count(*) != 1",
    ],
    "lines": turns.QUERIES,
    "tenants": tenants.QUERIES,
    "schedules": schedules.QUERIES,
    "logs": logs.QUERIES,
    "objects": objects.QUERIES,
}


def queries(store_format: int) -> Iterator[tuple[str, str]]:
    """Each query, after the table that it checks."""
    is_later = store_format > 1
    yield from _content_queries(is_later)
    for table, rules in (*_RULES.items(), *(_LATER_RULES.items() if is_later else ())):
        yield from ((table, sql) for sql in rules)
    if is_later:
        yield from usage.queries()
    for table, key, column, parent in _REFERENCES + _LATER_REFERENCES * is_later:
        sql = f"""SELECT format('the row with {key} %s refers to {column} %d, which is missing',
            t.{key}, t.{column})
        FROM {table} t WHERE NOT EXISTS (SELECT 1 FROM {parent} p WHERE p.id = t.{column})"""
        yield table, sql
    for kind, table, key, column in _DOCUMENTS + _LATER_DOCUMENTS * is_later:
        yield from ((table, sql) for sql in _document_queries(kind, table, key, column))


def _content_queries(is_later: bool) -> Iterator[tuple[str, str]]:
    users = [*blobs.USERS, "loose_bases"] if is_later else ["versions", "refs"]
    size = blobs.SIZE if is_later else "length(b.data)"
    unused = " AND ".join(f"NOT EXISTS (SELECT 1 FROM {t} WHERE blob = b.id)" for t in users)
    sql = "SELECT format('nothing uses the content %s', lower(hex(hash))) FROM blobs b WHERE "
    yield "blobs", sql + unused
    sql = f"""SELECT {_VERSION} || iif(b.id IS NULL, ' has lost its content',
        ' does not have the hash and size of its content')
    FROM {_VERSIONS} LEFT JOIN blobs b ON b.id = v.blob
    WHERE (v.blob IS NULL) != (b.id IS NULL) OR v.hash IS NOT b.hash OR v.size IS NOT {size}"""
    yield "versions", sql


def _document_queries(kind: int, table: str, key: str, column: str) -> Iterator[str]:
    refs = f"FROM refs WHERE kind = {kind:d} AND owner = t.{key}"
    yield f"""SELECT format('the row with {key} %d is not JSON', {key}) FROM {table}
        WHERE NOT json_valid({column})"""
    yield f"""SELECT format('the row with {key} %d does not match its stored strings', t.{key})
        FROM {table} t WHERE t.refs != EXISTS (SELECT 1 {refs})
            OR iif(t.refs AND json_valid(t.{column}), (SELECT max(place) {refs})
                >= (SELECT count(*) FROM json_tree(t.{column}) WHERE type = 'null'), 0)"""
    yield f"""SELECT format('a stored string belongs to {key} %d, which is missing', owner)
        FROM refs WHERE kind = {kind:d}
            AND NOT EXISTS (SELECT 1 FROM {table} t WHERE t.{key} = refs.owner)"""
