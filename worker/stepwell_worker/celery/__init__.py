"""Stepwell on Celery: the app, its pools and its in-memory broker."""
