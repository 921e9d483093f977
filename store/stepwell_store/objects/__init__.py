"""The object store, which may hold the chunks of streamed files."""
