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

INSERT INTO status_changes (at, tenant, was, status)
SELECT created_at, tenant, '', 'queued' FROM runs;
INSERT INTO status_changes (at, tenant, was, status)
SELECT started_at, tenant, 'queued', 'running' FROM runs
WHERE started_at IS NOT NULL AND status != 'queued';
INSERT INTO status_changes (at, tenant, was, status)
SELECT ended_at, tenant, iif(started_at IS NULL, 'queued', 'running'), status FROM runs
WHERE ended_at IS NOT NULL;
