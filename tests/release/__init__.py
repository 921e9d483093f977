"""What each release stored and offered, and tests that the present code still honours it."""
