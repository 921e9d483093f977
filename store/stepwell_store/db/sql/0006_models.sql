-- A compaction's record stands for all the messages before it, in what a model is sent.
ALTER TABLE messages ADD COLUMN is_compaction INTEGER NOT NULL DEFAULT 0;
CREATE INDEX messages_compacting ON messages (workspace) WHERE is_compaction;
CREATE INDEX messages_by_step ON messages (run_name, step);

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

-- Earlier turns name their model only in their message, as `provider:name`. A turn that failed its
-- run has no message, and takes the model of another in that run.
CREATE VIEW earlier_turns AS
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

WITH RECURSIVE shares (run, a, b, c, d) AS (
    SELECT run, sum(a), sum(b), sum(c), sum(d) FROM earlier_turns GROUP BY run
    UNION ALL
    SELECT parent, a, b, c, d FROM shares JOIN runs ON id = run WHERE parent BETWEEN 1 AND id - 1
)
INSERT INTO run_usage
SELECT run, sum(a), sum(b), sum(c), sum(d) FROM shares JOIN runs ON id = run GROUP BY run;

DROP VIEW earlier_turns;
