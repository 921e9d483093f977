"""What the routes work with: reads, news of commits, and commands to the writer."""
