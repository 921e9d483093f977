"""Users' functions as tools: declaring and finding them, their arguments and their results."""
