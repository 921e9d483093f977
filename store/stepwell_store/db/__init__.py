"""SQLite: connections, migrations, and how content and JSON are stored."""
