"""The in-memory bus and broker of `stepwell serve`, extended to a child process over two sockets.

On one, the child sends its requests, heartbeats and live text, and gets its replies. On the other
it asks for one Celery task at a time.
"""

import socket
import struct
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import cast

from stepwell_store.protocol import codec
from stepwell_store.protocol.bus import BusError, InboxName, Presence, Worker
from stepwell_store.protocol.codec import JsonObject
from stepwell_worker.bus.broker import Broker, BrokerClosed, Task
from stepwell_worker.bus.local import LocalBus

_HEADER = struct.Struct("!10pI")
_JOIN_BYTES = 1 << 16


class _Line:
    """Frames, each with a short label. Any thread may send, and one may receive."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._socket = connection
        self._reader = connection.makefile("rb", buffering=_JOIN_BYTES)
        self._sending = threading.Lock()

    def send(self, label: str, data: bytes) -> None:
        header = _HEADER.pack(label.encode(), len(data))
        with self._sending:
            for part in (header + data,) if len(data) < _JOIN_BYTES else (header, data):
                self._socket.sendall(part)

    def receive(self) -> tuple[str, bytes]:
        """Raises `OSError` at the end."""
        label, size = _HEADER.unpack(self._read(_HEADER.size))
        return label.decode(), self._read(size)

    def end(self, how: int = socket.SHUT_RDWR) -> None:
        with suppress(OSError):
            self._socket.shutdown(how)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _read(self, size: int) -> bytes:
        if len(data := self._reader.read(size)) < size:
            raise ConnectionError("the other process has ended")
        return data


class _Outbox:
    """Sends without ever blocking, so that a child which does not read cannot hold up the writer.

    What the socket does not take at once is left to a thread.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._lock = threading.Lock()
        self._left: deque[memoryview] = deque()

    def put(self, data: bytes) -> None:
        frame = memoryview(_HEADER.pack(b"replies", len(data)) + data)
        with self._lock, suppress(OSError):
            if not self._left:
                with suppress(BlockingIOError):
                    frame = frame[self._socket.send(frame, socket.MSG_DONTWAIT) :]
                if not frame:
                    return
                threading.Thread(target=self._send_left, daemon=True).start()
            self._left.append(frame)

    def _send_left(self) -> None:
        with self._lock:
            frame = self._left[0]
        while frame:
            with suppress(OSError):
                self._socket.sendall(frame)
            with self._lock:
                self._left.popleft()
                frame = self._left[0] if self._left else memoryview(b"")


class ParentsBus:
    """The child's end. It is its own roster and mailbox, for the process's one `Caller`."""

    def __init__(self, descriptor: int) -> None:
        self._line = _Line(socket.socket(fileno=descriptor))
        self.roster = self

    def send(self, inbox: str, frame: bytes) -> None:
        try:
            self._line.send(inbox, frame)
        except OSError as error:
            raise BusError(str(error)) from None

    def mailbox(self, address: str) -> "ParentsBus":
        self.send("mailbox", address.encode())
        return self

    def publish(self, frame: bytes) -> None:
        self.send("deltas", frame)

    def receive(self, timeout: float) -> bytes:
        try:
            return self._line.receive()[1]
        except OSError as error:
            raise BusError(str(error)) from None

    def close(self) -> None:
        self._line.end(socket.SHUT_RD)

    def writer(self) -> Presence:
        """It is in the parent, which this process does not outlive."""
        return Presence("", "")

    def heartbeat(self, worker: Worker, is_present: bool) -> None:
        self.send("heartbeat", codec.dumps([worker, is_present]))


class ParentsBroker:
    """The child's end, which only takes tasks."""

    def __init__(self, descriptor: int) -> None:
        self._line = _Line(socket.socket(fileno=descriptor))

    def put(self, queue: str, message: JsonObject) -> None:
        """Celery gives back a task that it will not run. The dispatcher makes up for it."""

    def take(self, queues: list[str], timeout: float | None) -> Task | None:
        try:
            self._line.send("take", codec.dumps([queues, timeout]))
            return cast("Task | None", codec.loads(self._line.receive()[1]))
        except OSError:
            raise BrokerClosed from None

    def depth(self, queue: str) -> int:
        return 0

    def close(self) -> None:
        self._line.end()


@contextmanager
def relay(bus: LocalBus, broker: Broker, connections: Sequence[socket.socket]) -> Iterator[None]:
    """The parent's end. Leave the block once the child has ended: all that it sent is passed on."""
    messages, tasks = map(_Line, connections)
    arguments = bus, messages, _Outbox(connections[0])
    reader = threading.Thread(target=_relay_requests, args=arguments, daemon=True)
    reader.start()
    threading.Thread(target=_relay_tasks, args=(broker, tasks), daemon=True).start()
    try:
        yield
    finally:
        messages.end()
        tasks.end()
        reader.join()


def _relay_requests(bus: LocalBus, line: _Line, outbox: _Outbox) -> None:
    address, worker = "", None
    with suppress(OSError):
        while True:
            label, data = line.receive()
            if label == "mailbox":
                address = data.decode()
                bus.mailboxes[address] = outbox.put
            elif label == "deltas":
                bus.publish(data)
            elif label == "heartbeat":
                fields, is_present = codec.loads(data)
                worker = Worker.from_json(fields)
                bus.roster.heartbeat(worker, is_present)
            else:
                bus.send(cast("InboxName", label), data)
    bus.mailboxes.pop(address, None)
    if worker:
        bus.roster.heartbeat(worker, False)
    line.close()


def _relay_tasks(broker: Broker, line: _Line) -> None:
    task = None
    with suppress(OSError, BrokerClosed):
        while True:
            task = broker.take(*codec.loads(line.receive()[1]))
            line.send("task", codec.dumps(task))
            task = None
    if task:
        broker.put(*task)
    line.close()
