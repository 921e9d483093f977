"""Queries for rows whose tenant is not the one that they inherit, as in `invariants`."""

_RUNS = "runs r JOIN workspaces w ON w.id = r.workspace AND w.deleted_at IS NULL"

QUERIES = [
    f"""SELECT format('run %s and its workspace have different tenants', r.name) FROM {_RUNS}
    WHERE r.tenant != w.tenant""",
    f"""SELECT format('run %s and its parent have different tenants', r.name)
    FROM {_RUNS} JOIN runs parent ON parent.id = r.parent WHERE r.tenant != parent.tenant""",
    """SELECT format('workspace %s inherits from another tenant', w.name)
    FROM inheritances JOIN workspaces w ON w.id = fork JOIN workspaces a ON a.id = ancestor
    WHERE a.tenant NOT IN ('', w.tenant)""",
    """SELECT format('the event at position %d and its workspace have different tenants', position)
    FROM events e JOIN workspaces w ON w.id = e.workspace WHERE e.tenant != w.tenant""",
    """SELECT format('approval %s and its run have different tenants', a.name)
    FROM approvals a JOIN runs r ON r.id = a.run WHERE a.tenant != r.tenant""",
    """SELECT format('run %s is claimed, though its tenant is being deleted', name) FROM runs
    WHERE claim IS NOT NULL AND tenant IN leaving_tenants""",
    """SELECT format('the deletion of the tenant %Q has passed over workspace %s', tenant, name)
    FROM workspaces WHERE deleted_at IS NULL AND tenant IN leaving_tenants
        AND tenant NOT IN (SELECT name FROM closing_tenants)""",
]
