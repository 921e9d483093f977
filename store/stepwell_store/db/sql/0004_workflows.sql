-- Workflows, their children, signals and approvals. `arrived`, `since`, `deadline`, `due` and
-- `done_at` are on the steady clock.

ALTER TABLE runs ADD COLUMN workflow TEXT;
-- For a child: the run that started it, in which step, the run at the top, and how far below that.
ALTER TABLE runs ADD COLUMN parent INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN parent_step INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN root INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN depth INTEGER NOT NULL DEFAULT 0;
-- Why a sleeping run sleeps: null for a retry, 'held' for a step's approval, or a wait's type.
ALTER TABLE runs ADD COLUMN waiting TEXT;
-- Whether it has ever had a wait, an approval or a child, which its end must then see to.
ALTER TABLE runs ADD COLUMN has_ties INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN kind TEXT AS (
    CASE WHEN length IS NOT NULL THEN 'script' WHEN workflow IS NULL THEN 'model' ELSE 'workflow' END);
ALTER TABLE runs ADD COLUMN waiting_for TEXT AS (CASE state
    WHEN 'sleeping' THEN iif(waiting = 'held', 'approval', coalesce(waiting, 'retry'))
    WHEN 'blocked' THEN iif(parent, 'limit', 'thread') END);
CREATE INDEX runs_by_kind ON runs (kind);
CREATE INDEX runs_by_parent ON runs (parent);
CREATE INDEX runs_by_wait ON runs (waiting_for) WHERE waiting_for IS NOT NULL;
CREATE INDEX runs_of_workflows ON runs (workspace) WHERE workflow IS NOT NULL;

-- A workflow's steps are its journal. A replay knows one by `name`, `arguments` and `ordinal`. Its
-- ending is JSON in `ending`, or else in the event at `position`. A reopened step has no name.
ALTER TABLE steps ADD COLUMN name TEXT;
ALTER TABLE steps ADD COLUMN arguments TEXT;
ALTER TABLE steps ADD COLUMN ordinal INTEGER;
ALTER TABLE steps ADD COLUMN ended_at INTEGER;
ALTER TABLE steps ADD COLUMN position INTEGER;
ALTER TABLE steps ADD COLUMN ending TEXT;

-- What a workflow is waiting for. The one that is due first becomes its next step.
CREATE TABLE waits (
    run       INTEGER NOT NULL,
    type      TEXT NOT NULL,
    subject   TEXT NOT NULL,
    ordinal   INTEGER NOT NULL,
    place     INTEGER NOT NULL,  -- among all that the workflow has asked for
    tolerant  INTEGER NOT NULL,  -- a child's error is a result
    approval  INTEGER,
    since     INTEGER NOT NULL,
    deadline  INTEGER,
    arrived   INTEGER,           -- when the signal came, the person decided or the children ended
    due       INTEGER AS (coalesce(min(arrived, deadline), arrived, deadline)),
    PRIMARY KEY (run, type, subject, ordinal)
) STRICT, WITHOUT ROWID;
CREATE INDEX waits_due ON waits (run, due, place) WHERE due IS NOT NULL;
CREATE INDEX waits_by_approval ON waits (approval) WHERE approval IS NOT NULL;

-- The children that one step started. They are the runs from `first` to `last`.
CREATE TABLE child_groups (
    run        INTEGER NOT NULL,
    step       INTEGER NOT NULL,
    first      INTEGER NOT NULL,
    last       INTEGER NOT NULL,
    position   INTEGER NOT NULL,  -- of the files that they start from
    width      INTEGER NOT NULL,  -- how many may run at once
    unfinished INTEGER NOT NULL,
    done_at    INTEGER,
    taken      INTEGER,           -- the step that took their results
    PRIMARY KEY (run, step)
) STRICT, WITHOUT ROWID;

-- `refs.kind` 5. The body has `payload` and `files`.
CREATE TABLE signals (
    id              INTEGER PRIMARY KEY,
    run             INTEGER NOT NULL,
    name            TEXT NOT NULL,
    idempotency_key TEXT,
    fingerprint     TEXT,
    arrived         INTEGER NOT NULL,
    taken           INTEGER,  -- the step that received it
    refs            INTEGER NOT NULL,
    body            TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX signals_by_key ON signals (run, idempotency_key);
CREATE INDEX signals_kept ON signals (run, name) WHERE taken IS NULL;

-- `refs.kind` 6. The body has `arguments`, and once the tool has executed, `result` and `changes`.
CREATE TABLE approvals (
    id                 INTEGER PRIMARY KEY,
    name               TEXT NOT NULL UNIQUE,
    run                INTEGER NOT NULL,
    step               INTEGER NOT NULL,
    workspace          INTEGER NOT NULL,  -- that of the run at the top
    position           INTEGER NOT NULL,  -- of its `approval.requested`
    status             TEXT NOT NULL,
    message            TEXT NOT NULL,
    tool_name          TEXT,              -- null for a workflow's own question
    holds_step         INTEGER NOT NULL,  -- its step is to go on as this says
    has_executed       INTEGER NOT NULL,
    created_at         INTEGER NOT NULL,
    expires_at         INTEGER,
    deadline           INTEGER,
    decided_at         INTEGER,
    decided_by         TEXT,
    decision_message   TEXT,
    approved_arguments TEXT,
    refs               INTEGER NOT NULL,
    body               TEXT NOT NULL
) STRICT;
CREATE INDEX approvals_by_run ON approvals (run);
CREATE INDEX approvals_by_status ON approvals (status);
CREATE INDEX approvals_by_workspace ON approvals (workspace);
CREATE INDEX approvals_holding ON approvals (run, step) WHERE holds_step;
CREATE INDEX approvals_pending ON approvals (run) WHERE status = 'pending';
CREATE INDEX approvals_expiring ON approvals (deadline)
    WHERE status = 'pending' AND deadline IS NOT NULL;

-- The changes that an approval holds back, in order. Their columns are those of `versions`.
CREATE TABLE held_files (
    id        INTEGER PRIMARY KEY,
    approval  INTEGER NOT NULL,
    path      TEXT NOT NULL,
    blob      INTEGER,
    hash      BLOB,
    mime_type TEXT,
    size      INTEGER,
    is_text   INTEGER NOT NULL
) STRICT;
CREATE INDEX held_files_by_approval ON held_files (approval);
CREATE INDEX held_files_by_blob ON held_files (blob);
