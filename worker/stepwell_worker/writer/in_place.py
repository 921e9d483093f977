"""Executing a Celery task on the calling thread, many times a second."""

import socket
from collections.abc import Callable
from itertools import count
from typing import Any
from uuid import uuid4

from celery import signals
from celery.app import trace

_SIGNALS: tuple[Any, ...] = signals.task_prerun, signals.task_postrun, signals.task_success


class InPlace:
    """Like `Task.apply` with `throw`, but it keeps its tracer, as a Celery worker does."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self._prefix, self._numbers = str(uuid4())[:-12], count()
        self._request = {
            "task": task.name,
            "hostname": socket.gethostname(),
            "is_eager": True,
            "ignore_result": True,
            "delivery_info": {"is_eager": True},
        }
        self._build()

    def apply(self, *arguments: object) -> object:
        for signal, receivers in self._receivers:
            if signal.receivers is not receivers:
                self._build()
                break
        task_id = f"{self._prefix}{next(self._numbers):012x}"
        request = self._request | {"id": task_id, "root_id": task_id}
        return self._tracer(task_id, arguments, {}, request).retval

    def _build(self) -> None:
        """A tracer holds each signal's list of receivers, which Celery replaces when one dies."""
        task = self._task
        self._receivers = [(signal, signal.receivers) for signal in _SIGNALS]
        self._tracer: Callable[..., Any] = trace.build_tracer(
            task.name, task, eager=True, propagate=True, app=task.app
        )
