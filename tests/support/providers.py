"""A loopback server that answers as OpenAI, Anthropic and Google do, from a list of replies."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.providers_wire import FORMATS, anthropic_stream
from tests.support.waiting import PATIENCE

PROVIDERS = tuple(FORMATS)
KEY = "sk-test-5f1c0de9a7b34e21"
KEYS = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), KEY)
NAMES = {
    "openai": "gpt-5.5",
    "anthropic": "claude-sonnet-5-5",
    "google": "gemini-3-pro-preview",
}


@dataclass
class Reply:
    """A call is `(name, arguments)` or `(name, arguments, id)`. `hold` is an Event to wait for."""

    text: str = ""
    calls: list = field(default_factory=list)
    ending: str | None = None  # "length", "refusal" or, for Google, "blocked"
    thought: str | None = None
    hold: threading.Event | None = None
    finish: str | None = None  # The finish reason as it is sent, in place of the usual one.
    extra: dict = field(default_factory=dict)  # More fields of the message, but not for Google.


@dataclass
class Raw:
    """An answer that is sent as it is: text, or a value as JSON."""

    body: object
    status: int = 200
    content_type: str = "application/json"


@dataclass
class Fault:
    """Status 0 closes the connection with no answer."""

    status: int
    message: str = "Something went wrong."
    headers: dict = field(default_factory=dict)
    code: str | None = None


class Provider(ThreadingHTTPServer):
    """`requests` has every body received, and `headers` their headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.count = 0
        self.will()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def will(self, *replies):
        self.replies, self.requests, self.headers = list(replies), [], []

    def base_url(self, provider):
        return f"{self.url}/v1" if provider == "openai" else self.url

    def settings(self, provider, more="", name=None):
        return (
            f'[model]\nprovider = "{provider}"\nname = "{name or NAMES[provider]}"\n'
            f'base_url = "{self.base_url(provider)}"\n{more}'
        )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        wire = next(each for each in FORMATS.values() if each.route in self.path)
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = server.replies.pop(0) if server.replies else Fault(400, "No reply is left.")
        server.headers.append(self.headers)
        server.requests.append(request)
        server.count += 1
        if problem := wire.problem(request):
            reply = Fault(400, problem)
        if isinstance(reply, Fault):
            if reply.status:
                self._send(reply.status, json.dumps(wire.fault(reply)), reply.headers)
            return
        if isinstance(reply, Raw):
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            self._send(reply.status, text, {"Content-Type": reply.content_type})
            return
        if reply.hold:
            reply.hold.wait(PATIENCE)
        calls = [(*call, f"id_{server.count}_{n}")[:3] for n, call in enumerate(reply.calls)]
        body = wire.reply(reply, calls)
        if request.get("stream"):
            self._send(200, anthropic_stream(body), {"Content-Type": "text/event-stream"})
        else:
            self._send(200, json.dumps(body), {})

    def _send(self, status, text, headers):
        try:
            self.send_response(status)
            usual = {"Content-Type": "application/json", "Content-Length": len(text)}
            for name, value in (usual | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())
        except ConnectionError:  # The worker was killed, or its run cancelled.
            pass

    def log_message(self, *_):
        pass
