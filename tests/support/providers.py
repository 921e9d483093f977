"""A loopback server that answers as the model providers do, from a list of replies."""

import json
import re
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.providers_wire import FORMATS
from tests.support.providers_wire.common import Fault, Reply
from tests.support.waiting import PATIENCE

PROVIDERS = ("openai", "anthropic", "google")
ALL_PROVIDERS = tuple(FORMATS)
KEY = "sk-test-5f1c0de9a7b34e21"
KEYS = dict.fromkeys(
    ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "OPENROUTER_API_KEY"), KEY
)
NAMES = {
    "openai": "gpt-5.5",
    "openai-responses": "gpt-5.5",
    "anthropic": "claude-sonnet-5-5",
    "google": "gemini-3-pro-preview",
    "openrouter": "anthropic/claude-sonnet-5.5",
}


@dataclass
class Raw:
    """An answer that is sent as it is: text, or a value as JSON."""

    body: object
    status: int = 200
    content_type: str = "application/json"


class Provider(ThreadingHTTPServer):
    """`requests` has every body received, `headers` their headers, and `refusals` the messages
    with which any were refused for a broken rule. `will` starts all three anew.

    `count` and `connections` are totals. These may be set, and `will` leaves them alone, except
    that it ends `answer`:

    - `answer`: a function from a request's body to its reply, in place of the list;
    - `context_tokens`: a larger request is refused and uses up no reply. A token is four
      characters of the body, and usage is reported so;
    - `keep`: how many of the latest requests are kept, if not all.
    """

    request_queue_size = 2048

    def __init__(self, keep=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.count = self.connections = 0
        self.context_tokens, self.keep = None, keep
        self.lock = threading.Lock()
        self.open_sockets = set()
        self.will()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.hang_up()

    def will(self, *replies):
        self.replies, self.answer = list(replies), None
        self.requests, self.headers, self.refusals = [], [], []

    def base_url(self, provider):
        return self.url + FORMATS[provider].base

    def settings(self, provider, more="", name=None):
        return (
            f'[model]\nprovider = "{provider}"\nname = "{name or NAMES[provider]}"\n'
            f'base_url = "{self.base_url(provider)}"\n{more}'
        )

    def hang_up(self):
        """Closes every connection, as a provider does with idle ones."""
        for each in list(self.open_sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def outgoing(self, frame):
        """A subclass may delay or change each frame of a stream here."""
        return frame

    def process_request(self, request, client_address):
        self.connections += 1
        self.open_sockets.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self.open_sockets.discard(request)
        super().close_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A killed worker, a cancelled run.
            super().handle_error(request, client_address)

    def reply_to(self, wire, request, headers, tokens):
        """The reply, and the request's number."""
        problem = wire.problem(request)
        too_long = self.context_tokens is not None and tokens > self.context_tokens
        with self.lock:
            self.count += 1
            number, answer = self.count, self.answer
            listed = self.replies.pop(0) if self.replies and not (answer or too_long) else None
            self.refusals += [problem] if problem else []
            for kept, latest in ((self.headers, headers), (self.requests, request)):
                kept.append(latest)
                if self.keep is not None and len(kept) > self.keep:
                    del kept[: len(kept) - self.keep]
        if problem:
            return Fault(400, problem), number
        if too_long:
            fault = wire.too_long(tokens, self.context_tokens)
            if events := request.get("stream") and wire.too_long_events(fault):
                return Raw("".join(map(wire.frame, events)), 200, "text/event-stream"), number
            return fault, number
        reply = answer(request) if answer else listed or Fault(400, "No reply is left.")
        if self.context_tokens and isinstance(reply, Reply) and not reply.usage:
            made = len(reply.text) + len(reply.thought or "") + len(json.dumps(reply.calls))
            reply = replace(reply, usage=(tokens, made // 4 + 1))
        return reply, number


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        size = int(self.headers["Content-Length"])
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionAbortedError
        wire = next((each for each in FORMATS.values() if re.search(each.route, self.path)), None)
        if wire is None:
            self._send(404, json.dumps({"error": {"message": f"No route {self.path}."}}))
            return
        text = body.decode()
        request = json.loads(text)
        reply, number = self.server.reply_to(wire, request, self.headers, len(text) // 4)
        if isinstance(reply, Raw):
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            self._send(reply.status, text, {"Content-Type": reply.content_type})
        elif isinstance(reply, Fault):
            self._fail(wire, reply)
        else:
            if reply.hold:
                reply.hold.wait(PATIENCE)
            calls = [(*call, f"id_{number}_{n}")[:3] for n, call in enumerate(reply.calls)]
            answer = wire.reply(reply, calls)
            if request.get("stream") or ":streamGenerateContent" in self.path:
                self._stream(wire, reply, list(wire.events(answer, reply.pieces, request)))
            else:
                self._whole(wire, reply, json.dumps(answer))

    def _fail(self, wire, fault):
        if fault.status:
            self._send(fault.status, json.dumps(wire.fault(fault)), fault.headers)
        else:
            self.close_connection = True

    def _whole(self, wire, reply, text):
        if reply.pause:
            reply.pause.wait(PATIENCE)
        if reply.breaks == "half":
            self._send(200, text[: len(text) // 2], {"Content-Length": len(text)})
            self.close_connection = True
        elif reply.breaks:
            self._fail(wire, Fault(500 if reply.breaks == "error" else 0))
        else:
            self._send(200, text)

    def _stream(self, wire, reply, events):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        early = next((n for n, event in enumerate(events, 1) if wire.is_output(event)), None)
        if early is None:  # An empty reply has only its opening.
            early = min(2, len(events) - 1)
        for event in events[:early]:
            self._chunk(wire.frame(event))
        if reply.pause:
            reply.pause.wait(PATIENCE)
        if reply.breaks == "half":
            frame = wire.frame(events[early])
            self._chunk(frame[: len(frame) // 2])
            self.close_connection = True
            return
        if reply.breaks == "error":
            self._chunk(wire.frame(wire.stream_error(events[:early])))
        elif not reply.breaks:
            for event in events[early:]:
                self._chunk(wire.frame(event))
        self._chunk("")

    def _chunk(self, text):
        data = self.server.outgoing(text).encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _send(self, status, text, headers=()):
        data = text.encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        self._start(status, usual | dict(headers))
        self.wfile.write(data)

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
