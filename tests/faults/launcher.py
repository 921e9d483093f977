"""`stepwell`, patched from outside so that its messages can go astray and its guards be broken.

The harness arms a message fault by making a file in the folder `FAULTS_ARMED`. The process that
next sends such a message takes the file away, so each fault strikes once and can be counted.
"""

import contextlib
import mmap
import os
import sys
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from stepwell.cli import main
from stepwell_store.apply import steps
from stepwell_store.protocol.bus import BusError
from stepwell_store.protocol.messages import WriteEvent
from stepwell_worker.bus import wire
from stepwell_worker.bus.local import LocalBus
from stepwell_worker.bus.redis import RedisBus
from stepwell_worker.process import child, supervisor
from stepwell_worker.writer.inbox import Inbox

GUARDS = {"fencing": "_holds_claim", "step-id": "_is_current"}


class Channel:
    def __init__(self, name):
        self._name = name
        self._lock = threading.Lock()
        self._held = []

    def carry(self, send):
        action, seconds = self._take_fault()
        if action in (None, "repeat"):
            send()
            self._release_overtaken()
        if action in ("repeat", "delay"):
            timer = threading.Timer(seconds, _send_late, (send,))
            timer.daemon = True
            timer.start()
        if action == "reorder":
            with self._lock:
                self._held.append((3, send))  # More than the sender's own copy must overtake it.

    def _release_overtaken(self):
        with self._lock:
            due = [send for left, send in self._held if left == 1]
            self._held = [(left - 1, send) for left, send in self._held if left > 1]
        for send in due:
            _send_late(send)

    def _take_fault(self):
        for file in Path(os.environ["FAULTS_ARMED"]).glob(f"{self._name}_*"):
            with contextlib.suppress(FileNotFoundError):
                file.unlink()
                _, action, seconds = file.name.split("_")
                return action, float(seconds)
        return None, 0


def _send_late(send):
    with contextlib.suppress(BusError):
        send()


def disturb_events(bus_class):
    channel, original = Channel("event"), bus_class.send

    def send(bus, inbox, data):
        if inbox == "writes" and data and isinstance(wire.decode_request(data).body, WriteEvent):
            channel.carry(partial(original, bus, inbox, data))
        else:
            original(bus, inbox, data)

    def mailbox(bus, address):
        """One that sends through `send`, even where the real one saves that round trip."""
        real = open_mailbox(bus, address)

        def exchange(inbox, data, timeout):
            if data is not None:
                bus.send(inbox, data)
            return real.exchange(inbox, None, timeout)

        return SimpleNamespace(exchange=exchange, close=real.close)

    open_mailbox = bus_class.mailbox
    bus_class.send, bus_class.mailbox = send, mailbox


def disturb_receipts():
    channel, original = Channel("receipt"), Inbox.answer

    def answer(inbox, answers, committed=False):
        answers = list(answers)
        receipts = [pair for pair in answers if isinstance(pair[0].body, WriteEvent)]
        others = [pair for pair in answers if not isinstance(pair[0].body, WriteEvent)]
        original(inbox, others, committed)
        for pair in receipts:
            channel.carry(partial(original, inbox, [pair]))

    Inbox.answer = answer


def follow_moved_clock():
    with Path(os.environ["FAULTS_CLOCK"]).open("rb") as file:
        error = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast("q")
    true_time = time.time_ns
    time.time_ns = lambda: true_time() + error[0]
    time.time = lambda: time.time_ns() / 1e9


if __name__ == "__main__":
    follow_moved_clock()
    disturb_events(LocalBus)
    disturb_events(RedisBus)
    disturb_receipts()
    if broken := os.environ["FAULTS_BROKEN"]:
        assert hasattr(steps, GUARDS[broken])
        setattr(steps, GUARDS[broken], lambda *_: True)
    supervisor.CHILD_COMMAND = [sys.executable, "-P", __file__, "child"]  # Patched likewise.
    if sys.argv[1] == "child":
        child.main()
    else:
        main()
