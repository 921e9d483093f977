"""The HTTP API: routes that read the store and send commands to its writer."""
