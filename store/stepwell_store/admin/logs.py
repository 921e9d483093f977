"""Queries for logs that break a rule, as in `invariants`."""

QUERIES: list[str] = []
