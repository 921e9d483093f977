"""The whole product under projects, names, settings and loads that a seed chooses."""
