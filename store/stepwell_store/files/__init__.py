"""The rules of files, with no database: paths, content, globs, diffs and search."""
