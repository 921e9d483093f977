-- Waits are timed by a steady clock, which setting the system's clock does not move. `ready_at` and
-- `turn_at` are on it. It stood at `clock` + `skew` at the last commit.
ALTER TABLE store ADD COLUMN skew INTEGER NOT NULL DEFAULT 0;

-- Dates rise with row IDs, except within these spans, which the system's clock was set back over.
CREATE TABLE setbacks (
    low  INTEGER PRIMARY KEY,
    high INTEGER NOT NULL
) STRICT;

-- A run's place among those of its queue and priority.
ALTER TABLE runs ADD COLUMN turn_at INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET turn_at = iif(state = 'sleeping', ready_at, created_at) WHERE ended_at IS NULL;
DROP INDEX runs_ready;
CREATE INDEX runs_ready ON runs (queue, priority, turn_at) WHERE state = 'ready';

CREATE TABLE thread_terms (
    term      BLOB NOT NULL,  -- as in `run_terms`
    workspace INTEGER NOT NULL,
    PRIMARY KEY (term, workspace)
) STRICT, WITHOUT ROWID;
INSERT INTO thread_terms
SELECT unhex(terms.value), w.id FROM workspaces w, json_each(metadata_terms(w.metadata)) terms
WHERE w.is_thread AND w.metadata IS NOT NULL;
