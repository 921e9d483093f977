-- Format 2 has three parts: additions to the tables of format 1, new tables by topic, and the rows
-- that a store of format 1 needs in them. No blob is rewritten.
--
-- Waits are timed by a steady clock, which setting the system's clock does not move. `ready_at`,
-- `turn_at`, `arrived`, `since`, `deadline`, `due`, `done_at` and `free_at` are on it, except in
-- `schedules`. A `tenant` or a `gate` of '' is none.

-- Unreleased builds numbered other schemas 2 to 11. Their stores lack this mark, and are refused.
CREATE VIEW is_released AS SELECT true;


-- Additions to the tables of format 1 -------------------------------------------------------------

-- The steady clock stood at `clock` + `skew` at the last commit.
ALTER TABLE store ADD COLUMN skew INTEGER NOT NULL DEFAULT 0;
-- The writer's `tenants.max_running`, or 0, for those who read the backlog.
ALTER TABLE store ADD COLUMN max_running INTEGER NOT NULL DEFAULT 0;
-- The highest `turn` that a line has been served at, rounded down to an even number.
ALTER TABLE store ADD COLUMN round INTEGER NOT NULL DEFAULT 0;

-- With a null `size`, `data` is the content itself. Otherwise the content has that many bytes, and
-- is either the chunks of `manifest`, or `data` as a zstd frame with the blob `base` as its prefix.
ALTER TABLE blobs ADD COLUMN size INTEGER;
ALTER TABLE blobs ADD COLUMN base INTEGER;
ALTER TABLE blobs ADD COLUMN manifest INTEGER;
CREATE INDEX blobs_by_base ON blobs (base) WHERE base IS NOT NULL;
CREATE UNIQUE INDEX blobs_by_manifest ON blobs (manifest) WHERE manifest IS NOT NULL;

ALTER TABLE workspaces ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
CREATE INDEX workspaces_by_tenant ON workspaces (tenant, is_thread)
    WHERE tenant != '' AND deleted_at IS NULL;

ALTER TABLE runs ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN workflow TEXT;
ALTER TABLE runs ADD COLUMN schedule TEXT;
-- For a child: the run that started it, in which step, the run at the top, and how far below that.
ALTER TABLE runs ADD COLUMN parent INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN parent_step INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN root INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN depth INTEGER NOT NULL DEFAULT 0;
-- A run's place among those of its queue and priority.
ALTER TABLE runs ADD COLUMN turn_at INTEGER NOT NULL DEFAULT 0;
-- The limit that its current step waits for or, if the run is claimed, has a permit of.
ALTER TABLE runs ADD COLUMN gate TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN timeout INTEGER;
ALTER TABLE runs ADD COLUMN deadline INTEGER;
-- Why a sleeping run sleeps: null for a retry, 'held' for a step's approval, or a wait's type.
ALTER TABLE runs ADD COLUMN waiting TEXT;
-- Whether it has ever had a wait, an approval or a child, which its end must then see to.
ALTER TABLE runs ADD COLUMN has_ties INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN kind TEXT AS (
    CASE WHEN length IS NOT NULL THEN 'script' WHEN workflow IS NULL THEN 'model' ELSE 'workflow' END);
ALTER TABLE runs ADD COLUMN waiting_for TEXT AS (CASE state
    WHEN 'sleeping' THEN iif(waiting = 'held', 'approval', coalesce(waiting, 'retry'))
    WHEN 'blocked' THEN iif(parent, 'limit', 'thread')
    WHEN 'ready' THEN iif(gate != '', 'limit', NULL) END);

CREATE INDEX runs_by_kind ON runs (kind);
CREATE INDEX runs_by_parent ON runs (parent);
CREATE INDEX runs_of_workflows ON runs (workspace) WHERE workflow IS NOT NULL;
CREATE INDEX runs_timing ON runs (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX runs_holding ON runs (tenant) WHERE claim IS NOT NULL AND tenant != '';
DROP INDEX runs_ready;
CREATE INDEX runs_ready ON runs (queue, gate, priority, tenant, turn_at) WHERE state = 'ready';
CREATE INDEX runs_by_wait ON runs (waiting_for) WHERE waiting_for IS NOT NULL;
CREATE INDEX runs_by_tenant ON runs (tenant) WHERE tenant != '';
CREATE INDEX runs_unfinished_by_tenant ON runs (tenant) WHERE tenant != '' AND ended_at IS NULL;
CREATE INDEX runs_by_schedule ON runs (schedule) WHERE schedule IS NOT NULL;
CREATE INDEX runs_of_schedules ON runs (schedule) WHERE schedule IS NOT NULL AND ended_at IS NULL;

-- The submitter's W3C trace context. Children go by that of their root.
ALTER TABLE requests ADD COLUMN traceparent TEXT;

-- A workflow's steps are its journal. A replay knows one by `name`, `arguments` and `ordinal`. Its
-- ending is JSON in `ending`, or else in the event at `position`. A reopened step has no name.
ALTER TABLE steps ADD COLUMN name TEXT;
ALTER TABLE steps ADD COLUMN arguments TEXT;
ALTER TABLE steps ADD COLUMN ordinal INTEGER;
ALTER TABLE steps ADD COLUMN ended_at INTEGER;
ALTER TABLE steps ADD COLUMN position INTEGER;
ALTER TABLE steps ADD COLUMN ending TEXT;

-- `is_streamed` marks an upload of over 1 MiB, whose content JSON leaves out.
ALTER TABLE versions ADD COLUMN executable INTEGER NOT NULL DEFAULT 0;
ALTER TABLE versions ADD COLUMN is_streamed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX versions_deleted ON versions (workspace) WHERE blob IS NULL;

ALTER TABLE events ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
CREATE INDEX events_by_tenant ON events (tenant) WHERE tenant != '';

-- A compaction's record stands for all the messages before it, in what a model is sent.
ALTER TABLE messages ADD COLUMN is_compaction INTEGER NOT NULL DEFAULT 0;
CREATE INDEX messages_compacting ON messages (workspace) WHERE is_compaction;
CREATE INDEX messages_by_step ON messages (run_name, step);


-- Finding runs and threads ------------------------------------------------------------------------

-- Dates rise with row IDs, except within these spans, which the system's clock was set back over.
CREATE TABLE setbacks (
    low  INTEGER PRIMARY KEY,
    high INTEGER NOT NULL
) STRICT;

CREATE TABLE thread_terms (
    term      BLOB NOT NULL,  -- as in `run_terms`
    workspace INTEGER NOT NULL,
    PRIMARY KEY (term, workspace)
) STRICT, WITHOUT ROWID;


-- Checkpoints -------------------------------------------------------------------------------------

-- A checkpoint lists a workspace's files, so that a listing need not pass the paths deleted before
-- it. `position` is that of the last version which it covers.
CREATE TABLE checkpoints (
    workspace INTEGER NOT NULL,
    position  INTEGER NOT NULL,
    PRIMARY KEY (workspace, position)
) STRICT, WITHOUT ROWID;

-- Each path's last version. `checkpoint` is a checkpoint's position, or for a base, minus its
-- workspace's ID. A base is all that this workspace inherits, deleted paths included. In the
-- `inherits` of deeper forks it replaces those layers, as [-workspace, its last version's position].
CREATE TABLE checkpoint_files (
    checkpoint INTEGER NOT NULL,
    is_deleted INTEGER NOT NULL,
    path       TEXT NOT NULL,
    position   INTEGER NOT NULL,
    PRIMARY KEY (checkpoint, is_deleted, path)
) STRICT, WITHOUT ROWID;

-- Each path's first version between a checkpoint and the next.
CREATE TABLE checkpoint_changes (
    checkpoint INTEGER NOT NULL,
    path       TEXT NOT NULL,
    position   INTEGER NOT NULL,
    PRIMARY KEY (checkpoint, path)
) STRICT, WITHOUT ROWID;

-- Deletions since the writer last considered a checkpoint, and the files that they left.
CREATE TABLE churn (
    workspace INTEGER PRIMARY KEY,
    deletions INTEGER NOT NULL,
    files     INTEGER NOT NULL
) STRICT;
CREATE INDEX churn_due ON churn (workspace) WHERE deletions > files / 8;

-- `OR IGNORE` would not do here: a trigger takes the policy of the statement that fires it.
CREATE TRIGGER track_changes AFTER INSERT ON versions
WHEN new.blob IS NULL OR EXISTS (SELECT 1 FROM checkpoints WHERE workspace = new.workspace)
BEGIN
    INSERT INTO checkpoint_changes
    SELECT position, new.path, new.position FROM checkpoints WHERE workspace = new.workspace
    ORDER BY position DESC LIMIT 1 ON CONFLICT DO NOTHING;
    INSERT INTO churn SELECT new.workspace, 1, new.file_count WHERE new.blob IS NULL
    ON CONFLICT DO UPDATE SET deletions = deletions + 1, files = excluded.files;
END;


-- Streamed files and packing ----------------------------------------------------------------------

-- A manifest takes the ID of the upload that made it. A chunk is a blob of 1 MiB at most.
CREATE TABLE chunks (
    manifest INTEGER NOT NULL,
    start    INTEGER NOT NULL,
    blob     INTEGER NOT NULL,
    PRIMARY KEY (manifest, start)
) STRICT, WITHOUT ROWID;
CREATE INDEX chunks_by_blob ON chunks (blob);

-- What keeps content that no version names yet. A run that names an upload has a row of its own.
CREATE TABLE uploads (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    name     TEXT,                        -- null once it can no longer be used
    run      INTEGER NOT NULL DEFAULT 0,
    claim    TEXT,                        -- a step's own upload lasts as long as this
    due      INTEGER,                     -- when it is freed, on the steady clock
    manifest INTEGER,                     -- its chunks, unless a blob has taken them over
    size     INTEGER NOT NULL DEFAULT 0,  -- so far
    blob     INTEGER,                     -- once it is whole
    is_utf8  INTEGER NOT NULL DEFAULT 0,
    tenant   TEXT
) STRICT;
CREATE UNIQUE INDEX uploads_by_run ON uploads (run, name);
CREATE INDEX uploads_by_claim ON uploads (claim) WHERE claim IS NOT NULL;
CREATE INDEX uploads_by_blob ON uploads (blob) WHERE blob IS NOT NULL;
CREATE INDEX uploads_due ON uploads (due) WHERE due IS NOT NULL;
CREATE INDEX uploads_by_tenant ON uploads (tenant) WHERE tenant != '';

-- A caller's upload is the tenant's whose runs alone have named it. It is null until one does.
CREATE TRIGGER give_upload_tenant AFTER INSERT ON uploads WHEN new.run != 0
BEGIN
    UPDATE uploads SET tenant = iif(coalesce(uploads.tenant, r.tenant) = r.tenant, r.tenant, '')
    FROM runs r WHERE uploads.run = 0 AND uploads.name = new.name AND r.id = new.run;
END;

-- With an object store, a manifest has these in place of `chunks`. An object holds one chunk, in the
-- folder that has the store's ID as its name.
CREATE TABLE objects (
    id   INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL UNIQUE,
    size INTEGER NOT NULL
) STRICT;
CREATE TABLE object_chunks (
    manifest INTEGER NOT NULL,
    start    INTEGER NOT NULL,
    object   INTEGER NOT NULL,
    PRIMARY KEY (manifest, start)
) STRICT, WITHOUT ROWID;
CREATE INDEX object_chunks_by_object ON object_chunks (object);

-- Objects that nothing names, though backups may. `since` is filled in a little later, by the
-- object store's clock, as is `listed_at` below.
CREATE TABLE spent_objects (name TEXT PRIMARY KEY, since INTEGER) STRICT, WITHOUT ROWID;
CREATE INDEX spent_objects_by_age ON spent_objects (since);

CREATE TABLE storage (
    url       TEXT,
    listed_at INTEGER,  -- when the folder was last searched for objects that nothing names
    objects   INTEGER NOT NULL DEFAULT 0,
    bytes     INTEGER NOT NULL DEFAULT 0,
    spent     INTEGER NOT NULL DEFAULT 0
) STRICT;
INSERT INTO storage DEFAULT VALUES;
CREATE TRIGGER object_added AFTER INSERT ON objects BEGIN
    UPDATE storage SET objects = objects + 1, bytes = bytes + new.size;
END;
CREATE TRIGGER object_freed AFTER DELETE ON objects BEGIN
    UPDATE storage SET objects = objects - 1, bytes = bytes - old.size;
END;
CREATE TRIGGER object_spent AFTER INSERT ON spent_objects BEGIN
    UPDATE storage SET spent = spent + 1;
END;
CREATE TRIGGER object_deleted AFTER DELETE ON spent_objects BEGIN
    UPDATE storage SET spent = spent - 1;
END;

-- Blobs that nothing names, but that are still the base of others.
CREATE TABLE loose_bases (blob INTEGER PRIMARY KEY) STRICT;

-- Content is packed in the order of its events. This is the first that is not done, and the byte
-- that has been reached in its file.
CREATE TABLE packing (
    position INTEGER NOT NULL,
    start    INTEGER NOT NULL
) STRICT;
INSERT INTO packing VALUES (1, 0);


-- Workflows ---------------------------------------------------------------------------------------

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


-- Approvals ---------------------------------------------------------------------------------------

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
    body               TEXT NOT NULL,
    tenant             TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX approvals_by_run ON approvals (run);
CREATE INDEX approvals_by_status ON approvals (status);
CREATE INDEX approvals_by_workspace ON approvals (workspace);
CREATE INDEX approvals_holding ON approvals (run, step) WHERE holds_step;
CREATE INDEX approvals_pending ON approvals (run) WHERE status = 'pending';
CREATE INDEX approvals_expiring ON approvals (deadline)
    WHERE status = 'pending' AND deadline IS NOT NULL;
CREATE INDEX approvals_by_tenant ON approvals (tenant) WHERE tenant != '';

CREATE TRIGGER give_approval_tenant AFTER INSERT ON approvals
BEGIN
    UPDATE approvals SET tenant = w.tenant FROM workspaces w
    WHERE approvals.id = new.id AND w.id = new.workspace AND w.tenant != '';
END;

-- The changes that an approval holds back, in order. Their columns are those of `versions`.
CREATE TABLE held_files (
    id          INTEGER PRIMARY KEY,
    approval    INTEGER NOT NULL,
    path        TEXT NOT NULL,
    blob        INTEGER,
    hash        BLOB,
    mime_type   TEXT,
    size        INTEGER,
    is_text     INTEGER NOT NULL,
    executable  INTEGER NOT NULL DEFAULT 0,
    is_streamed INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX held_files_by_approval ON held_files (approval);
CREATE INDEX held_files_by_blob ON held_files (blob);


-- Fair turns and limits ---------------------------------------------------------------------------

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


-- Deleting a tenant -------------------------------------------------------------------------------

-- Tenants whose deletion is under way. None of their runs is claimed, and none is accepted.
CREATE TABLE leaving_tenants (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The `leaving_tenants` that may still have something to cancel or hide, in the order of their turns.
CREATE TABLE closing_tenants (
    id   INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE
) STRICT;


-- Schedules and retention -------------------------------------------------------------------------

-- A schedule's times are dates, since it follows the system's clock.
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


-- Logs --------------------------------------------------------------------------------------------

-- What an attempt has logged, as JSON. One that logged nothing has no row.
CREATE TABLE logs (
    id      INTEGER PRIMARY KEY,
    run     INTEGER NOT NULL,
    step    INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    body    TEXT NOT NULL,
    UNIQUE (run, step, attempt)
) STRICT;


-- Models' usage -----------------------------------------------------------------------------------

-- Requests to models, summed over the `span` microseconds from `start`. Each request counts
-- once for every span in `read.usage.SPANS`, the shortest of which is its own moment. No row names
-- a run, and none goes when a run is deleted.
CREATE TABLE usage (
    span               INTEGER NOT NULL,
    start              INTEGER NOT NULL,  -- a multiple of `span`
    tenant             TEXT NOT NULL,     -- '' for none
    model              TEXT NOT NULL,
    requests           INTEGER NOT NULL,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cache_read_tokens  INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    PRIMARY KEY (span, start, tenant, model)
) STRICT, WITHOUT ROWID;
CREATE INDEX usage_by_tenant ON usage (tenant, span, start);

-- A run's tokens and its descendants'. It is apart from `runs`, whose rows the writer remembers.
CREATE TABLE run_usage (
    run                INTEGER PRIMARY KEY,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cache_read_tokens  INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL
) STRICT;


-- Activity ----------------------------------------------------------------------------------------

-- How many runs have changed status, over time. A change only appends a row to `status_changes`,
-- so a commit touches one page for it however many tenants there are. Every 4,096 changes are
-- then summed into `activity`. Readers add the two.

CREATE TABLE status_changes (
    id     INTEGER PRIMARY KEY,
    at     INTEGER NOT NULL,
    tenant TEXT,           -- null once the tenant is deleted
    was    TEXT NOT NULL,  -- '' for a new run
    status TEXT NOT NULL   -- '' for a deleted one
) STRICT;

-- Sums over the `span` microseconds from `start`. The span 0 has one row a tenant, for all time.
CREATE TABLE activity (
    span      INTEGER NOT NULL,
    start     INTEGER NOT NULL,
    tenant    ANY NOT NULL,      -- '' for none, and the number 0 for the whole store
    submitted INTEGER NOT NULL,
    completed INTEGER NOT NULL,
    failed    INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    queued    INTEGER NOT NULL,  -- runs that entered this status, less those that left it
    running   INTEGER NOT NULL,  -- likewise
    PRIMARY KEY (span, start, tenant)
) STRICT, WITHOUT ROWID;

-- Minutes are kept for 6 hours, hours for 8 days, and days for 400.
CREATE TABLE activity_spans (span INTEGER PRIMARY KEY, kept INTEGER NOT NULL) STRICT;
INSERT INTO activity_spans VALUES (0, 0), (60000000, 360), (3600000000, 192), (86400000000, 400);

CREATE VIEW recent_activity AS
SELECT at - at % 60000000 AS minute, tenant, was = '' AS submitted,
    status = 'completed' AS completed, status = 'failed' AS failed,
    status = 'cancelled' AS cancelled, (status = 'queued') - (was = 'queued') AS queued,
    (status = 'running') - (was = 'running') AS running
FROM status_changes;

CREATE TRIGGER sum_status_changes AFTER INSERT ON status_changes WHEN new.id >= 4096
BEGIN
    INSERT INTO activity SELECT * FROM (
        WITH each_tenant AS MATERIALIZED (
            SELECT minute, tenant, sum(submitted) a, sum(completed) b, sum(failed) c,
                sum(cancelled) d, sum(queued) e, sum(running) f
            FROM recent_activity GROUP BY minute, tenant),
        sums AS MATERIALIZED (
            SELECT minute, 0 AS tenant, sum(a) a, sum(b) b, sum(c) c, sum(d) d, sum(e) e, sum(f) f
            FROM each_tenant GROUP BY minute
            UNION ALL SELECT * FROM each_tenant WHERE tenant IS NOT NULL)
        SELECT span, iif(span, minute - minute % span, 0), tenant, a, b, c, d, e, f
        FROM activity_spans CROSS JOIN sums)
    WHERE true ON CONFLICT DO UPDATE SET submitted = submitted + excluded.submitted,
        completed = completed + excluded.completed, failed = failed + excluded.failed,
        cancelled = cancelled + excluded.cancelled, queued = queued + excluded.queued,
        running = running + excluded.running;
    -- More than can have been added, but not so many that the commit is held up. Ages count from
    -- the oldest change, so that a moment with a wrong clock loses nothing.
    DELETE FROM activity WHERE (span, start, tenant) IN (
        SELECT a.span, start, tenant FROM activity_spans s CROSS JOIN activity a ON a.span = s.span
        WHERE s.span AND start < (SELECT min(at) FROM status_changes) - (kept + 1) * s.span
        LIMIT 25000);
    DELETE FROM status_changes;
END;

CREATE TRIGGER count_new_run AFTER INSERT ON runs
BEGIN
    INSERT INTO status_changes VALUES (NULL, new.created_at, new.tenant, '', new.status);
END;

-- No column has the date of a resume, or of the start that follows one.
CREATE TRIGGER count_changed_run AFTER UPDATE OF status ON runs WHEN old.status != new.status
BEGIN
    INSERT INTO status_changes VALUES (NULL,
        coalesce(new.ended_at, iif(old.started_at IS NULL, new.started_at, NULL), unixepoch() * 1000000),
        new.tenant, old.status, new.status);
END;

CREATE TRIGGER count_deleted_run AFTER DELETE ON runs WHEN old.ended_at IS NULL
BEGIN
    INSERT INTO status_changes VALUES (NULL, unixepoch() * 1000000, old.tenant, old.status, '');
END;

-- A deleted tenant's runs stay in the sums of the whole store, which name nobody.
CREATE TRIGGER forget_activity AFTER DELETE ON leaving_tenants
BEGIN
    UPDATE status_changes SET tenant = NULL WHERE tenant = old.name;
    DELETE FROM activity WHERE (span, start, tenant) IN (
        WITH RECURSIVE starts (span, start) AS (
            SELECT span, -1 FROM activity_spans
            UNION ALL
            SELECT span, (SELECT min(start) FROM activity a WHERE a.span = s.span AND a.start > s.start)
            FROM starts s WHERE start IS NOT NULL)
        SELECT span, start, old.name FROM starts);
END;


-- Rows for what a store of format 1 holds ---------------------------------------------------------

UPDATE runs SET turn_at = iif(state = 'sleeping', ready_at, created_at) WHERE ended_at IS NULL;

INSERT INTO lines (queue, gate, priority, tenant, turn)
SELECT DISTINCT queue, '', priority, '', 2 FROM runs WHERE state = 'ready';

INSERT INTO thread_terms
SELECT unhex(terms.value), w.id FROM workspaces w, json_each(metadata_terms(w.metadata)) terms
WHERE w.is_thread AND w.metadata IS NOT NULL;

INSERT INTO churn
SELECT workspace, count(*), min(file_count) FROM versions INDEXED BY versions_deleted
WHERE blob IS NULL AND workspace IN (SELECT id FROM workspaces WHERE deleted_at IS NULL)
GROUP BY workspace;

-- Forks that are deep already get a base at every eleventh level.
INSERT INTO checkpoint_files
SELECT -w.id, v.blob IS NULL, v.path, max(v.position)
FROM workspaces w CROSS JOIN json_each(w.inherits) layer
CROSS JOIN versions v ON v.workspace = layer.value ->> 0 AND v.position <= layer.value ->> 1
WHERE json_array_length(w.inherits) % 11 = 0 AND w.id IN (SELECT ancestor FROM inheritances)
GROUP BY w.id, v.path;

WITH deep AS MATERIALIZED (
    SELECT id, (json_array_length(inherits) - 1) % 11 AS last FROM workspaces
    WHERE json_array_length(inherits) > 11
)
UPDATE workspaces SET inherits = json_insert(
    (SELECT json_group_array(json(value) ORDER BY key) FROM json_each(inherits) WHERE key <= last),
    '$[#]',
    json_array(-(inherits -> last ->> 0), (
        SELECT coalesce(max(position), 0) FROM checkpoint_files
        WHERE checkpoint = -(inherits -> last ->> 0)))
) FROM deep WHERE deep.id = workspaces.id;

-- Its turns name their model only in their message, as `provider:name`. A turn that failed its
-- run has no message, and takes the model of another in that run.
CREATE TEMP VIEW earlier_turns AS
SELECT run, created_at,
    coalesce(substr(model, instr(model, ':') + 1), 'unknown') AS model,
    iif(typeof(a) = 'integer' AND a BETWEEN 0 AND 4294967295, a, 0) AS a,
    iif(typeof(b) = 'integer' AND b BETWEEN 0 AND 4294967295, b, 0) AS b,
    iif(typeof(c) = 'integer' AND c BETWEEN 0 AND 4294967295, c, 0) AS c,
    iif(typeof(d) = 'integer' AND d BETWEEN 0 AND 4294967295, d, 0) AS d
FROM (
    SELECT run, created_at,
        payload ->> '$.usage.inputTokens' AS a, payload ->> '$.usage.outputTokens' AS b,
        payload ->> '$.usage.cacheReadTokens' AS c, payload ->> '$.usage.cacheWriteTokens' AS d,
        coalesce(
            (SELECT body ->> '$.native.model' FROM messages
                WHERE position = e.position AND json_valid(body)),
            (SELECT body ->> '$.native.model' FROM messages
                WHERE run_name = (SELECT name FROM runs WHERE id = e.run)
                    AND iif(json_valid(body), body ->> '$.native.model', NULL) IS NOT NULL)
        ) AS model
    FROM events e WHERE type = 'model.response' AND json_valid(payload)
    LIMIT -1  -- Keeps SQLite from working out each column again wherever it is used.
);

INSERT INTO usage
SELECT value, created_at - created_at % value, '', model, 1, a, b, c, d
FROM earlier_turns CROSS JOIN json_each('[1, 60000000, 3600000000, 86400000000, 2764800000000]')
WHERE true ON CONFLICT DO UPDATE SET requests = requests + 1,
    input_tokens = input_tokens + excluded.input_tokens,
    output_tokens = output_tokens + excluded.output_tokens,
    cache_read_tokens = cache_read_tokens + excluded.cache_read_tokens,
    cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens;

INSERT INTO run_usage
SELECT run, sum(a), sum(b), sum(c), sum(d) FROM earlier_turns JOIN runs ON id = run GROUP BY run;

DROP VIEW earlier_turns;

INSERT INTO status_changes (at, tenant, was, status)
SELECT created_at, '', '', 'queued' FROM runs;
INSERT INTO status_changes (at, tenant, was, status)
SELECT started_at, '', 'queued', 'running' FROM runs
WHERE started_at IS NOT NULL AND status != 'queued';
INSERT INTO status_changes (at, tenant, was, status)
SELECT ended_at, '', iif(started_at IS NULL, 'queued', 'running'), status FROM runs
WHERE ended_at IS NOT NULL;
