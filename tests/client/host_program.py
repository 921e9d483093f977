"""A program with a Celery app of its own, which uses stepwell.local and checks what changed."""

import logging
import os
import signal
import socket
import sys
import threading

import celery
from celery import signals
from celery.result import assert_will_not_block
from celery.utils.dispatch import Signal

import stepwell

app = celery.Celery("host")
app.set_default()  # For other threads: the current app is chosen thread by thread.
app.conf.task_always_eager = True
heard = []


@celery.shared_task
def double(number):
    return 2 * number


def hear(signal, sender, **_):
    heard.append((signal.name, getattr(sender, "name", None)))


def state():
    loggers = [logging.getLogger(name) for name in ("", "celery", "kombu", "uvicorn")]
    return {
        "environment": dict(os.environ),
        "settings": dict(app.conf),
        "tasks": set(app.tasks),
        "current": celery.current_app.main,
        "handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": [(each.level, each.propagate, each.handlers[:]) for each in loggers],
        "hooks": (sys.stdout, sys.excepthook, threading.excepthook, socket.getdefaulttimeout()),
    }


def whose() -> list:
    return [celery.current_app.main, double.app.main]


assert double.delay(1).get() == 2
for each in vars(signals).values():
    if isinstance(each, Signal):
        each.connect(hear)
before = state()
with stepwell.local(tools=[whose]) as client:
    run = client.runs.create([{"type": "tool.call", "toolName": "whose"}])
    assert client.runs.wait(run.id, timeout=30).result() == ["host", "host"]
    assert state() == before
    assert_will_not_block()
assert all("task" in name for name, _ in heard), heard
traced = {task for name, task in heard if name == "task_prerun"}
assert traced == {"stepwell.run_steps", "stepwell.apply_writes"}, traced
assert state() == before
assert double.delay(2).get() == 4
assert ("task_prerun", double.name) in heard
