"""Runs whose steps a Python function asks for."""
