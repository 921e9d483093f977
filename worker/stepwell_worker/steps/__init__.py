"""Executing a claimed run, one step after another."""
