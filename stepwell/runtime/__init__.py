"""Starting the roles, wiring their parts together, and finding one that is running."""
