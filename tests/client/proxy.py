"""A loopback proxy that spoils the requests it is told to."""

import socket
import socketserver
import threading
from collections import deque
from contextlib import suppress


class FlakyProxy(socketserver.ThreadingTCPServer):
    """Each request takes the next of `faults`: bytes to answer with, or how much to pass back."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = ("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.faults = deque()
        self.heads = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


def answer(status, body=b""):
    head = b"HTTP/1.1 %d X\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
    return head % (status, len(body)) + body


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        lines = []
        while (line := self.rfile.readline()).strip():
            if not line.lower().startswith(b"connection:"):
                lines.append(line)
        sizes = [int(line[15:]) for line in lines if line.lower().startswith(b"content-length:")]
        head, body = b"".join(lines), self.rfile.read(sum(sizes))
        self.server.heads.append(head.decode())
        fault = self.server.faults.popleft() if self.server.faults else 2**40
        with suppress(OSError):
            if isinstance(fault, bytes):
                self.wfile.write(fault)
            else:
                self._forward(head + b"connection: close\r\n\r\n" + body, fault)

    def _forward(self, request, allowance):
        with socket.create_connection(self.server.upstream) as upstream:
            upstream.sendall(request)
            while allowance >= 0 and (data := upstream.recv(65536)):
                self.wfile.write(data[:allowance])
                allowance -= len(data)
