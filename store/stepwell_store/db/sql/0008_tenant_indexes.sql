-- Finding what is a tenant's, and deleting it. What has no tenant is in none of these indexes.

CREATE INDEX runs_by_tenant ON runs (tenant) WHERE tenant != '';
CREATE INDEX runs_unfinished_by_tenant ON runs (tenant) WHERE tenant != '' AND ended_at IS NULL;
CREATE INDEX runs_by_schedule ON runs (schedule) WHERE schedule IS NOT NULL;
CREATE INDEX events_by_tenant ON events (tenant) WHERE tenant != '';
CREATE INDEX workspaces_by_tenant ON workspaces (tenant, is_thread)
    WHERE tenant != '' AND deleted_at IS NULL;

ALTER TABLE approvals ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
CREATE INDEX approvals_by_tenant ON approvals (tenant) WHERE tenant != '';
CREATE TRIGGER give_approval_tenant AFTER INSERT ON approvals
BEGIN
    UPDATE approvals SET tenant = w.tenant FROM workspaces w
    WHERE approvals.id = new.id AND w.id = new.workspace AND w.tenant != '';
END;

-- A caller's upload is the tenant's whose runs alone have named it. It is null until one does.
ALTER TABLE uploads ADD COLUMN tenant TEXT;
CREATE INDEX uploads_by_tenant ON uploads (tenant) WHERE tenant != '';
CREATE TRIGGER give_upload_tenant AFTER INSERT ON uploads WHEN new.run != 0
BEGIN
    UPDATE uploads SET tenant = iif(coalesce(uploads.tenant, r.tenant) = r.tenant, r.tenant, '')
    FROM runs r WHERE uploads.run = 0 AND uploads.name = new.name AND r.id = new.run;
END;

-- The `leaving_tenants` that may still have something to cancel or hide, in the order of their turns.
CREATE TABLE closing_tenants (
    id   INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE
) STRICT;
