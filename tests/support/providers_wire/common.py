import base64
import json
from dataclasses import dataclass, field

SIGNATURE = base64.b64encode(b"signed by the provider!!").decode()
USAGE = (11, 7)


@dataclass
class Fault:
    """Status 0 closes the connection with no answer."""

    status: int
    message: str = "Something went wrong."
    headers: dict = field(default_factory=dict)
    code: str | None = None


class Format:
    """One provider's API. A subclass has:

    - `route`, a pattern for its paths, and `base`, the part of them that is in a base URL;
    - `reply(reply, calls)`, a whole answer, and `events(answer, pieces, request)`, its stream;
    - `is_output(event)`, true of a piece of text or of a call's arguments;
    - `fault(fault)`, an error's body, and `stream_error(sent)`, the event that breaks a stream;
    - `problems(request)`, a message for each rule that it breaks, and `too_long(tokens, limit)`;
    - `tools(request)`, the names of the tools offered.
    """

    base = ""

    def frame(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def problem(self, request):
        return next(self.problems(request), None)


def fragments(text):
    """Up to three pieces."""
    size = -(-len(text) // 3) or 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def as_json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def blocks(message):
    """A message's content as a list, which may be sent as a string."""
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def media_type(data_url):
    """None if the URL is no data URL."""
    return data_url[5:].partition(";")[0] if data_url.startswith("data:") else None
