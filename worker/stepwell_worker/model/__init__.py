"""Runs that a model drives. Only `plan` and `turn` can be imported without the extra."""
