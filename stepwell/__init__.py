"""Durable tool steps and versioned file workspaces for AI agents."""
