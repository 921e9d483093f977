"""Queries for schedules that break a rule, as in `invariants`."""

QUERIES: list[str] = []
