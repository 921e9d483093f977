-- Times are microseconds since the epoch. A `position` numbers the events of the whole store; a
-- version or a message takes the position of the event that announces it, so "as of" is one number.
-- `refs` = 1 on a row says that long strings were moved out of its JSON; see the `refs` table.

CREATE TABLE store (
    id       TEXT NOT NULL,     -- random: tells this database from any other
    position INTEGER NOT NULL,  -- the last one given out
    clock    INTEGER NOT NULL,  -- the last time given out, so that times never go back
    is_copy  INTEGER NOT NULL   -- a backup that no writer has opened yet
) STRICT;
INSERT INTO store VALUES (lower(hex(randomblob(16))), 0, 0, 0);

-- Positions skipped after a restore. The original may have given out those between the two.
CREATE TABLE gaps (
    last   INTEGER PRIMARY KEY,
    resume INTEGER NOT NULL
) STRICT;

CREATE TABLE blobs (
    id   INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,  -- SHA-256
    data BLOB NOT NULL
) STRICT;

-- A long string or tagged bytes value that stands as null in its owner's JSON.
CREATE TABLE refs (
    kind      INTEGER NOT NULL,  -- the owner's table: 1 events, 2 requests, 3 scripts, 4 messages
    owner     INTEGER NOT NULL,
    place     INTEGER NOT NULL,  -- which of the document's nulls, in reading order
    blob      INTEGER NOT NULL,
    is_binary INTEGER NOT NULL,
    PRIMARY KEY (kind, owner, place)
) STRICT, WITHOUT ROWID;
CREATE INDEX refs_by_blob ON refs (blob);

-- A thread, or the private workspace of a run that has none.
CREATE TABLE workspaces (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL,  -- the thread's ID, or the run's
    is_thread  INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    deleted_at INTEGER,
    inherits   TEXT,           -- a fork's layers, nearest first: [[workspace, last position], …]
    metadata   TEXT
) STRICT;
CREATE UNIQUE INDEX threads_by_name ON workspaces (name) WHERE is_thread;
CREATE INDEX threads_by_age ON workspaces (id) WHERE is_thread AND deleted_at IS NULL;

-- The same layers, by ancestor: a deleted workspace keeps what its forks inherit.
CREATE TABLE inheritances (
    fork     INTEGER NOT NULL,
    ancestor INTEGER NOT NULL,
    through  INTEGER NOT NULL,
    PRIMARY KEY (fork, ancestor)
) STRICT, WITHOUT ROWID;
CREATE INDEX inheritances_by_ancestor ON inheritances (ancestor, through);

-- Deleted workspaces that may still have rows to free.
CREATE TABLE sweeps (workspace INTEGER PRIMARY KEY) STRICT;

CREATE TABLE runs (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    workspace  INTEGER NOT NULL,
    length     INTEGER,           -- steps in the script; null when a model drives
    priority   INTEGER NOT NULL,  -- 0 high, 1 normal, 2 low
    status     TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    started_at INTEGER,
    ended_at   INTEGER,
    -- Scheduling. `state` is null once the run has ended.
    state      TEXT CHECK (state IN ('blocked', 'ready', 'sleeping', 'claimed')),
    queue      TEXT NOT NULL,
    ready_at   INTEGER NOT NULL,
    claim      TEXT,
    -- The cursor: the first step that is not settled, and how it has fared.
    step       INTEGER NOT NULL DEFAULT 1,
    attempt    INTEGER NOT NULL DEFAULT 1,
    failures   INTEGER NOT NULL DEFAULT 0,  -- retries used
    losses     INTEGER NOT NULL DEFAULT 0,  -- workers that died in it
    announced  INTEGER NOT NULL DEFAULT 0,  -- its tool.call event exists
    executing  INTEGER NOT NULL DEFAULT 0,  -- the live claim has begun it
    -- The run's last event.
    sequence   INTEGER NOT NULL DEFAULT 0,
    position   INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX runs_by_workspace ON runs (workspace);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_unfinished ON runs (workspace) WHERE ended_at IS NULL;
CREATE INDEX runs_ready ON runs (queue, priority) WHERE state = 'ready';
CREATE INDEX runs_sleeping ON runs (ready_at) WHERE state = 'sleeping';
CREATE UNIQUE INDEX runs_by_claim ON runs (claim) WHERE claim IS NOT NULL;

-- What was submitted, apart from `runs`, whose rows are rewritten at every step.
CREATE TABLE requests (
    run             INTEGER PRIMARY KEY,
    idempotency_key TEXT,
    fingerprint     TEXT,
    metadata        TEXT,
    refs            INTEGER NOT NULL,
    body            TEXT NOT NULL  -- less the script
) STRICT;
CREATE UNIQUE INDEX requests_by_key ON requests (idempotency_key) WHERE idempotency_key IS NOT NULL;

-- A script in pages, so that a claim costs the same however long the script is.
CREATE TABLE scripts (
    id    INTEGER PRIMARY KEY,
    run   INTEGER NOT NULL,
    first INTEGER NOT NULL,
    size  INTEGER NOT NULL,  -- of the page as JSON, with its long strings
    refs  INTEGER NOT NULL,
    body  TEXT NOT NULL,
    UNIQUE (run, first)
) STRICT;

CREATE TABLE run_terms (
    term BLOB NOT NULL,  -- a hash of one metadata key and its value
    run  INTEGER NOT NULL,
    PRIMARY KEY (term, run)
) STRICT, WITHOUT ROWID;

-- Settled steps. The key is the step ID, and it commits with the step's files and events.
CREATE TABLE steps (
    run     INTEGER NOT NULL,
    number  INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    claim   TEXT NOT NULL,
    PRIMARY KEY (run, number)
) STRICT, WITHOUT ROWID;

-- Append-only. Rows name their run by its ID, since a fork can outlive the runs it inherits from.
CREATE TABLE versions (
    position   INTEGER PRIMARY KEY,
    workspace  INTEGER NOT NULL,
    path       TEXT NOT NULL,
    version    INTEGER NOT NULL,
    is_first   INTEGER NOT NULL,  -- of this path in this workspace: these rows list its paths
    blob       INTEGER,           -- null for a deletion, like the next three
    hash       BLOB,
    mime_type  TEXT,
    size       INTEGER,
    is_text    INTEGER NOT NULL,
    file_count INTEGER NOT NULL,  -- files in the workspace after this version
    run_name   TEXT NOT NULL,
    step       INTEGER NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;
CREATE INDEX versions_in_order ON versions (workspace);
CREATE INDEX versions_by_path ON versions (workspace, path);
CREATE UNIQUE INDEX versions_by_number ON versions (workspace, path, version);
CREATE INDEX versions_first ON versions (workspace, path) WHERE is_first;
CREATE INDEX versions_by_blob ON versions (blob);

CREATE TABLE events (
    position   INTEGER PRIMARY KEY,
    workspace  INTEGER NOT NULL,
    run        INTEGER,
    sequence   INTEGER,
    type       TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    refs       INTEGER NOT NULL,
    payload    TEXT  -- null for a file's event, which is its row in `versions`
) STRICT;
CREATE UNIQUE INDEX events_by_run ON events (run, sequence);
CREATE INDEX events_by_workspace ON events (workspace);

-- A workspace's conversation. Like versions, messages are append-only and forks inherit them.
CREATE TABLE messages (
    position   INTEGER PRIMARY KEY,
    workspace  INTEGER NOT NULL,
    run_name   TEXT NOT NULL,
    step       INTEGER,  -- null for the user's message
    created_at INTEGER NOT NULL,
    refs       INTEGER NOT NULL,
    body       TEXT NOT NULL
) STRICT;
CREATE INDEX messages_in_order ON messages (workspace);

-- Outcomes of commands, kept until their deadline so that a repeat changes nothing.
CREATE TABLE commands (
    id       TEXT PRIMARY KEY,
    deadline INTEGER NOT NULL,
    outcome  TEXT NOT NULL
) STRICT, WITHOUT ROWID;
