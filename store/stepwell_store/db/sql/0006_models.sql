-- A compaction's record stands for all the messages before it, in what a model is sent.
ALTER TABLE messages ADD COLUMN is_compaction INTEGER NOT NULL DEFAULT 0;
CREATE INDEX messages_compacting ON messages (workspace) WHERE is_compaction;
CREATE INDEX messages_by_step ON messages (run_name, step);
