"""Runs that a model drives. Only `plan` and what it imports can be imported without the extra."""
