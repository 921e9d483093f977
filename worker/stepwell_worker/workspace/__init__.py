"""`ctx.artifacts`: a step's files, checked and staged over those that are committed."""
