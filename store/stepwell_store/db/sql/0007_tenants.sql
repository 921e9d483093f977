-- Tenants, fair turns, limits and timeouts. A `tenant` or a `gate` of '' is none. Deadlines and
-- `free_at` are on the steady clock.

ALTER TABLE workspaces ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
-- The limit that its current step waits for or, if the run is claimed, has a permit of.
ALTER TABLE runs ADD COLUMN gate TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN timeout INTEGER;
ALTER TABLE runs ADD COLUMN deadline INTEGER;
ALTER TABLE runs ADD COLUMN schedule TEXT;
CREATE INDEX runs_timing ON runs (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX runs_holding ON runs (tenant) WHERE claim IS NOT NULL AND tenant != '';
DROP INDEX runs_ready;
CREATE INDEX runs_ready ON runs (queue, gate, priority, tenant, turn_at) WHERE state = 'ready';

DROP INDEX runs_by_wait;
ALTER TABLE runs DROP COLUMN waiting_for;
ALTER TABLE runs ADD COLUMN waiting_for TEXT AS (CASE state
    WHEN 'sleeping' THEN iif(waiting = 'held', 'approval', coalesce(waiting, 'retry'))
    WHEN 'blocked' THEN iif(parent, 'limit', 'thread')
    WHEN 'ready' THEN iif(gate != '', 'limit', NULL) END);
CREATE INDEX runs_by_wait ON runs (waiting_for) WHERE waiting_for IS NOT NULL;

-- The writer's `tenants.max_running`, or 0, for those who read the backlog.
ALTER TABLE store ADD COLUMN max_running INTEGER NOT NULL DEFAULT 0;
-- The highest `turn` that a line has been served at, rounded down to an even number.
ALTER TABLE store ADD COLUMN round INTEGER NOT NULL DEFAULT 0;

-- A line is the ready runs that agree in these four columns, and lasts while there are any. The
-- lowest `turn` is served next. A new line is ahead of those that were served in this round, whose
-- `turn` is odd, and behind those that have yet to be.
CREATE TABLE lines (
    id       INTEGER PRIMARY KEY,
    queue    TEXT NOT NULL,
    gate     TEXT NOT NULL,
    priority INTEGER NOT NULL,
    tenant   TEXT NOT NULL,
    turn     INTEGER NOT NULL,
    UNIQUE (queue, gate, priority, tenant)
) STRICT;
CREATE INDEX lines_in_turn ON lines (queue, gate, priority, turn);
CREATE INDEX lines_by_gate ON lines (gate) WHERE gate != '';
INSERT INTO lines (queue, gate, priority, tenant, turn)
SELECT DISTINCT queue, '', priority, '', 2 FROM runs WHERE state = 'ready';

CREATE TRIGGER join_line AFTER INSERT ON runs WHEN new.state = 'ready'
BEGIN
    INSERT INTO lines (queue, gate, priority, tenant, turn)
    VALUES (new.queue, new.gate, new.priority, new.tenant, (SELECT round + 2 FROM store))
    ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER change_line AFTER UPDATE OF state, queue, gate ON runs
WHEN old.state = 'ready' OR new.state = 'ready'
BEGIN
    INSERT INTO lines (queue, gate, priority, tenant, turn)
    SELECT new.queue, new.gate, new.priority, new.tenant, (SELECT round + 2 FROM store)
    WHERE new.state = 'ready' ON CONFLICT DO NOTHING;
    DELETE FROM lines WHERE old.state = 'ready'
        AND queue = old.queue AND gate = old.gate AND priority = old.priority AND tenant = old.tenant
        AND NOT EXISTS (SELECT 1 FROM runs WHERE state = 'ready' AND queue = old.queue
            AND gate = old.gate AND priority = old.priority AND tenant = old.tenant);
END;

-- A tool's or a model's limits, as a worker last gave them. `running` and `counted` are the numbers
-- of its rows in the next two tables.
CREATE TABLE gates (
    name         TEXT PRIMARY KEY,
    starts       INTEGER,  -- in any `period`
    period       INTEGER NOT NULL DEFAULT 0,
    concurrency  INTEGER,
    paused_until INTEGER,
    running      INTEGER NOT NULL DEFAULT 0,
    counted      INTEGER NOT NULL DEFAULT 0,
    room         INTEGER AS (iif(paused_until IS NULL,
        min(coalesce(starts - counted, 1 << 30), coalesce(concurrency - running, 1 << 30)), 0))
) STRICT, WITHOUT ROWID;
CREATE INDEX gates_paused ON gates (paused_until) WHERE paused_until IS NOT NULL;

CREATE TABLE permits (
    claim TEXT PRIMARY KEY,
    gate  TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- A start counts from its grant until a period after it is known to have happened.
CREATE TABLE starts (
    id      INTEGER PRIMARY KEY,
    gate    TEXT NOT NULL,
    claim   TEXT,     -- null once `free_at` is known
    step    INTEGER,  -- null until the step has begun
    free_at INTEGER
) STRICT;
CREATE UNIQUE INDEX starts_by_claim ON starts (claim) WHERE claim IS NOT NULL;
CREATE INDEX starts_due ON starts (free_at) WHERE free_at IS NOT NULL;

CREATE TRIGGER add_permit AFTER INSERT ON permits
BEGIN UPDATE gates SET running = running + 1 WHERE name = new.gate; END;
CREATE TRIGGER drop_permit AFTER DELETE ON permits
BEGIN UPDATE gates SET running = running - 1 WHERE name = old.gate; END;
CREATE TRIGGER add_start AFTER INSERT ON starts
BEGIN UPDATE gates SET counted = counted + 1 WHERE name = new.gate; END;
CREATE TRIGGER drop_start AFTER DELETE ON starts
BEGIN UPDATE gates SET counted = counted - 1 WHERE name = old.gate; END;

-- Tenants whose deletion is under way. None of their runs is claimed, and none is accepted.
CREATE TABLE leaving_tenants (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
