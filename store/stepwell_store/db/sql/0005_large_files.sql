-- Streamed files, packed content and the executable bit. No blob is rewritten here.

-- With a null `size`, `data` is the content itself. Otherwise the content has that many bytes, and
-- is either the chunks of `manifest`, or `data` as a zstd frame with the blob `base` as its prefix.
ALTER TABLE blobs ADD COLUMN size INTEGER;
ALTER TABLE blobs ADD COLUMN base INTEGER;
ALTER TABLE blobs ADD COLUMN manifest INTEGER;
CREATE INDEX blobs_by_base ON blobs (base) WHERE base IS NOT NULL;
CREATE UNIQUE INDEX blobs_by_manifest ON blobs (manifest) WHERE manifest IS NOT NULL;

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
    is_utf8  INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE UNIQUE INDEX uploads_by_run ON uploads (run, name);
CREATE INDEX uploads_by_claim ON uploads (claim) WHERE claim IS NOT NULL;
CREATE INDEX uploads_by_blob ON uploads (blob) WHERE blob IS NOT NULL;
CREATE INDEX uploads_due ON uploads (due) WHERE due IS NOT NULL;

-- Blobs that nothing names, but that are still the base of others.
CREATE TABLE loose_bases (blob INTEGER PRIMARY KEY) STRICT;

-- Content is packed in the order of its events. This is the first that is not done, and the byte
-- that has been reached in its file.
CREATE TABLE packing (
    position INTEGER NOT NULL,
    start    INTEGER NOT NULL
) STRICT;
INSERT INTO packing VALUES (1, 0);

-- `is_streamed` marks an upload of over 1 MiB, whose content JSON leaves out.
ALTER TABLE versions ADD COLUMN executable INTEGER NOT NULL DEFAULT 0;
ALTER TABLE versions ADD COLUMN is_streamed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE held_files ADD COLUMN executable INTEGER NOT NULL DEFAULT 0;
ALTER TABLE held_files ADD COLUMN is_streamed INTEGER NOT NULL DEFAULT 0;
