"""What a process needs to stay up and to stop: loops, children, signals and limits."""
