"""Queries for schedules that break a rule, as in `invariants`."""

QUERIES = [
    """SELECT format('the schedule %Q has no readable run', name) FROM schedules
    LEFT JOIN schedule_requests ON schedule = id WHERE body IS NULL OR NOT json_valid(body)""",
    """SELECT format('a run is kept for schedule %d, which is missing', schedule)
    FROM schedule_requests WHERE schedule NOT IN (SELECT id FROM schedules)""",
    """SELECT format('the schedule %Q has unreadable times', name) FROM schedules
    WHERE (cron IS NULL) = (at IS NULL) OR NOT json_valid(spent)""",
    """SELECT format('the schedule %Q would not fire at its next time', name) FROM schedules
    WHERE (due IS NOT next_at AND due IS NOT 0) OR (paused AND next_at IS NOT NULL)""",
    """SELECT format('the schedule %Q has times that wait for no run', name) FROM schedules s
    WHERE queued AND NOT paused AND due IS NOT 0
        AND NOT EXISTS (SELECT 1 FROM runs WHERE schedule = s.name AND ended_at IS NULL)""",
    """SELECT format('the schedule %Q has another tenant than its thread', s.name)
    FROM schedules s LEFT JOIN workspaces w ON w.id = s.workspace
    WHERE s.workspace IS NOT NULL AND w.deleted_at IS NULL AND w.tenant IS NOT s.tenant""",
    "SELECT 'retention has lost its place' WHERE (SELECT count(*) FROM retention) != 1",
]
