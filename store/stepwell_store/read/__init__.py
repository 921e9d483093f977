"""Reads. Each is answered from indexes, and takes a connection that is inside a transaction."""
