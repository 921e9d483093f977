"""What every role shares: messages, resources, events, errors, limits and their encoding."""
