"""The SQLite content store, and the values and messages that the other packages share."""
