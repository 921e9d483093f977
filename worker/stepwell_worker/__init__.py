"""The Celery tasks that execute steps and apply their writes, and the bus between them."""
