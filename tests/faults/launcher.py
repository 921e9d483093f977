"""`stepwell`, patched from outside so that messages go astray, commits fail and guards break.

The harness arms a message fault by making a file in the folder `FAULTS_ARMED`. The process that
next sends such a message takes the file away, so each fault strikes once and can be counted.
"""

import contextlib
import mmap
import os
import random
import runpy
import sys
import threading
import time
from functools import partial
from pathlib import Path

import apsw

from stepwell.cli import main
from stepwell_store.apply.applier import Applier
from stepwell_store.protocol import clock
from stepwell_store.protocol.bus import BusError
from stepwell_store.protocol.messages import WriteEvent
from stepwell_worker.bus import wire
from stepwell_worker.bus.local import LocalBus
from stepwell_worker.bus.redis import RedisBus
from stepwell_worker.process import child, supervisor
from stepwell_worker.writer.inbox import Inbox


class Channel:
    def __init__(self, name):
        self._name = name
        self._lock = threading.Lock()
        self._held = []

    def is_quiet(self):
        return not self._held and not _orders(self._name)

    def carry(self, send):
        action, seconds = _take_order(self._name)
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


def _orders(name):
    return list(Path(os.environ["FAULTS_ARMED"]).glob(f"{name}_*"))


def _take_order(name):
    for file in _orders(name):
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

    def send(bus, inbox, frame):
        """Takes the frame apart, so that a fault strikes one event and not its neighbours."""
        if inbox != "writes" or not frame or channel.is_quiet():
            original(bus, inbox, frame)
            return
        for data in wire.split(frame):
            if isinstance(wire.decode_request(data).body, WriteEvent):
                channel.carry(partial(original, bus, inbox, data))
            else:
                original(bus, inbox, data)

    bus_class.send = send


def disturb_receipts():
    channel, original = Channel("receipt"), Inbox.answer

    def answer(inbox, answers, committed=False):
        if channel.is_quiet():
            original(inbox, answers, committed)
            return
        answers = list(answers)
        receipts = [pair for pair in answers if isinstance(pair[0].body, WriteEvent)]
        others = [pair for pair in answers if not isinstance(pair[0].body, WriteEvent)]
        original(inbox, others, committed)
        for pair in receipts:
            channel.carry(partial(original, inbox, [pair]))

    Inbox.answer = answer


def disturb_frames(bus_class):
    """Whole frames, of any inbox: all that a process sent together, or was answered together."""
    requests, replies, pieces = Channel("requests"), Channel("replies"), Channel("piece")
    send_frame, send_replies = bus_class.send, bus_class.reply

    def send(bus, inbox, frame):
        if frame and inbox == "uploads":
            pieces.carry(partial(send_frame, bus, inbox, frame))
        # Most have one request, and would take nearly every fault.
        elif frame and (len(wire.split(frame)) > 1 or random.random() < 0.2):
            requests.carry(partial(send_frame, bus, inbox, frame))
        else:
            send_frame(bus, inbox, frame)

    def reply(bus, frames, committed=False):
        if replies.is_quiet():
            send_replies(bus, frames, committed)
            return
        for address, frame in frames.items():
            replies.carry(partial(send_replies, bus, {address: frame}))
        send_replies(bus, {}, committed)

    bus_class.send, bus_class.reply = send, reply


def disturb_commits(name, method, is_target=lambda *_: True):
    """SQLite rolls back a transaction of the applier's `method`, after all of it has been done."""
    errors = {"fail": apsw.FullError, "refuse": apsw.ConstraintError}
    original = getattr(Applier, method)

    def strike():
        if action := _take_order(name)[0]:
            raise errors[action]("struck by the harness")
        return False

    def apply(applier, *arguments, **options):
        if is_target(*arguments):
            applier._db.set_commit_hook(strike)
        try:
            return original(applier, *arguments, **options)
        finally:
            applier._db.set_commit_hook(None)

    setattr(Applier, method, apply)


def has_write_event(requests, *_):
    return any(isinstance(request.body, WriteEvent) for request in requests)


def follow_moved_clock():
    with Path(os.environ["FAULTS_CLOCK"]).open("rb") as file:
        error = memoryview(mmap.mmap(file.fileno(), 16, access=mmap.ACCESS_READ)).cast("q")
    true_time, elapsed = time.time_ns, clock.elapsed
    clock.elapsed = lambda: elapsed() + error[1] // 1000
    time.time_ns = lambda: true_time() + error[0]
    time.time = lambda: time.time_ns() / 1e9


if __name__ == "__main__":
    follow_moved_clock()
    for bus_class in LocalBus, RedisBus:
        disturb_frames(bus_class)
        disturb_events(bus_class)
    disturb_receipts()
    disturb_commits("commit", "apply", has_write_event)
    disturb_commits("upload", "add_pieces")
    disturb_commits("packing", "pack")
    disturb_commits("sweep", "sweep")
    if broken := os.environ["FAULTS_BROKEN"]:
        runpy.run_path(str(Path(__file__).with_name("guards.py")))["install"](Path(broken))
    supervisor.CHILD_COMMAND = [sys.executable, "-P", __file__, "child"]  # Patched likewise.
    if sys.argv[1] == "child":
        child.main()
    else:
        main()
