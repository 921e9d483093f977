"""The Python clients of the HTTP API. To add a request, see `operations`."""
