"""`push` and `pull`: copying between a folder and a workspace."""
