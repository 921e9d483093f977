-- Schedules and retention. A schedule's times are dates, since it follows the system's clock.

CREATE TABLE schedules (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    tenant     TEXT NOT NULL,
    workspace  INTEGER,           -- the thread that its run names
    cron       TEXT,
    at         INTEGER,
    timezone   TEXT NOT NULL,
    overlap    TEXT NOT NULL,
    paused     INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    spent      TEXT NOT NULL,     -- [[first, last], …]: no time in these spans fires again
    since      INTEGER NOT NULL,  -- `next_at` is its first unspent time after this
    next_at    INTEGER,
    due        INTEGER,           -- `next_at`, or 0 if the writer has to look at it at once
    queued     INTEGER NOT NULL,  -- times whose runs wait to be submitted
    last_at    INTEGER,
    last_run   TEXT,
    problem    TEXT
) STRICT;
CREATE INDEX schedules_due ON schedules (due) WHERE due IS NOT NULL;
CREATE INDEX schedules_by_tenant ON schedules (tenant);
CREATE INDEX schedules_by_thread ON schedules (workspace) WHERE workspace IS NOT NULL;

-- Apart from `schedules`, whose rows are rewritten each time that they fire.
CREATE TABLE schedule_requests (
    schedule INTEGER PRIMARY KEY,
    body     TEXT NOT NULL
) STRICT;

CREATE TRIGGER drop_schedule AFTER DELETE ON schedules
BEGIN DELETE FROM schedule_requests WHERE schedule = old.id; END;

CREATE INDEX runs_of_schedules ON runs (schedule) WHERE schedule IS NOT NULL AND ended_at IS NULL;

CREATE TRIGGER end_scheduled_run AFTER UPDATE OF ended_at ON runs
WHEN new.schedule IS NOT NULL AND new.ended_at IS NOT NULL
BEGIN UPDATE schedules SET due = 0 WHERE name = new.schedule AND queued AND NOT paused; END;

-- Retention passes over the old workspaces now and then. This one row says where it stands.
CREATE TABLE retention (
    reached     INTEGER NOT NULL,  -- the last workspace that this pass has seen; 0 between passes
    passed_at   INTEGER,           -- when the last pass ended, on the steady clock
    passed_date INTEGER,           -- and the date then
    set_back_to INTEGER,           -- the clock was set far back to this date,
    held        INTEGER NOT NULL   -- so what is later stays until pauses add up to this
) STRICT;
INSERT INTO retention (reached, held) VALUES (0, 0);
