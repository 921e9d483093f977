"""The kinds of run. Each says which step comes next."""
