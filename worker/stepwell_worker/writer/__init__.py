"""The single writer: its commit loop, and the duties that run beside it."""
