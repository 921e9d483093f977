"""The one error root."""


class StepwellError(Exception):
    """A failure with a stable `code` for programs and a `message` that says what to do."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def quoted(text: str, limit: int = 200) -> str:
    """Quote a user's text for a message: bounded, with control characters escaped."""
    return repr(text) if len(text) <= limit else f"{text[:limit]!r}…"
