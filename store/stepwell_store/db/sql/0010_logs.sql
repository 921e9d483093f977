-- What an attempt has logged, as JSON. One that logged nothing has no row.
CREATE TABLE logs (
    id      INTEGER PRIMARY KEY,
    run     INTEGER NOT NULL,
    step    INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    body    TEXT NOT NULL,
    UNIQUE (run, step, attempt)
) STRICT;

-- The submitter's W3C trace context. Children go by that of their root.
ALTER TABLE requests ADD COLUMN traceparent TEXT;
