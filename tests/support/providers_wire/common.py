"""What the formats share."""

import base64
import json
import threading
from dataclasses import dataclass, field

SIGNATURE = base64.b64encode(b"signed by the provider!!").decode()
USAGE = (11, 7)


@dataclass
class Reply:
    """A call is `(name, arguments)` or `(name, arguments, id)`.

    `hold` is waited for before anything is sent. `pause` and `breaks` take effect after a
    stream's first piece of text or, if it has none, of a call. A stream that breaks is "closed"
    in good order, ends with the format's "error" event, or is cut in the "half" of a frame.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    ending: str | None = None  # "length", "refusal" or, for Google, "blocked"
    thought: str | None = None
    hold: threading.Event | None = None
    finish: str | None = None  # The finish reason as it is sent, in place of the usual one.
    extra: dict = field(default_factory=dict)  # More fields of the message, but not for Google.
    pieces: list | None = None  # The text as it is streamed, in place of `text`.
    pause: threading.Event | None = None
    breaks: str | None = None
    usage: tuple | None = None  # Tokens of input, cached ones included, and of output.
    cached: tuple = (0, 0)  # Tokens read from the cache, and written to it.

    def __post_init__(self):
        assert self.breaks in (None, "closed", "error", "half")
        if self.pieces:
            self.text = "".join(self.pieces)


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

    def too_long_events(self, fault):
        """The stream that refuses a request's size, if its status does not."""
        return []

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
