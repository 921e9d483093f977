"""Keeping a worker's threads in a child process, so that a tool that kills it stops no worker."""

import logging
import multiprocessing
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from celery import platforms

from stepwell_worker.steps.shutdown import Shutdown
from stepwell_worker.threads import relax_collector

log = logging.getLogger("stepwell.worker")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def supervise(working: Callable[[], AbstractContextManager[None]], shutdown: Shutdown) -> None:
    """Work until SIGINT or SIGTERM. Call it on the main thread, before any other is started."""

    def stop(*_: object) -> None:
        if signalled:
            shutdown.hurry()
        signalled.append(True)
        shutdown.begin()

    signalled: list[bool] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    while not shutdown.has_begun():
        child = multiprocessing.get_context("fork").Process(target=_work, args=(working, shutdown))
        child.start()
        while child.is_alive():
            child.join(0.5)
            if shutdown.is_over():
                child.join(2)
                child.kill()
        if not shutdown.has_begun():
            log.error("worker.died", extra={"fields": {"pid": child.pid, "status": child.exitcode}})
            time.sleep(0.1)


def _work(working: Callable[[], AbstractContextManager[None]], shutdown: Shutdown) -> None:
    platforms.set_pdeathsig("SIGKILL")  # type: ignore[attr-defined]
    for number in _STOP_SIGNALS:  # A signal to the whole group must count once.
        signal.signal(number, lambda *_: shutdown.begin())
    with working():
        relax_collector()
        while not shutdown.has_begun():
            time.sleep(0.1)
        log.info("worker.stopping")
