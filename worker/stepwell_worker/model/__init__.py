"""Runs that a model drives. Only `provider`, `history`, `replies` and `faults` need the extra."""
