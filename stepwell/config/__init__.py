"""What a user chooses: flags, variables, tokens and `stepwell.toml`."""
