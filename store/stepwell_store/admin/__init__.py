"""Backing up and verifying a store, which may be in use."""
