"""Waiting for a condition."""

import time

# Generous, since it is only ever spent by a test that is about to fail.
PATIENCE = 40


def wait_for(condition, what, timeout=PATIENCE):
    """Poll `condition` and give its first true value. `what` completes "waiting for …"."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up after {timeout} s of waiting for {what}")
        time.sleep(0.02)
    return value
