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
CREATE INDEX versions_deleted ON versions (workspace) WHERE blob IS NULL;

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
