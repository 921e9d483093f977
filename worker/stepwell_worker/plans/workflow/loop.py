"""The event loop of one workflow's body. With no I/O and no clock, a replay goes the same way."""

# mypy: disable-error-code="override, assignment"

import asyncio
import contextvars
import itertools
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from stepwell_store.protocol.errors import Code, StepwellError

NO_IO = (
    "A workflow's body can use no network and start no process. Move that into a tool, or a "
    "wf.step. A pydantic-ai agent needs a name and capabilities=[StepwellDurability()]."
)


class Timers(Protocol):
    def seconds(self) -> float:
        """The workflow's present time."""

    def start_timer(self, seconds: float, fire: Callable[[], None]) -> Callable[[], None]:
        """Gives the way to cancel it."""


class _Task(asyncio.Task[Any]):
    """`TaskGroup` and `asyncio.wait` go through sets of tasks, so a hash must not be an address."""

    def __init__(self, coro: Any, number: int, **options: Any) -> None:
        self._number = number
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._number


class Loop(asyncio.AbstractEventLoop):
    """Runs only inside `run_until_idle`, on whichever thread calls that.

    Its timers are the workflow's own sleeps, so `asyncio.sleep` and `asyncio.timeout` are durable.
    """

    def __init__(self, timers: Timers, run_id: str) -> None:
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """Those that have not ended. asyncio itself would let a waiting one be collected."""
        self.is_stopped = False
        self.timers = timers
        # The high bits keep runs apart in asyncio's own set of all tasks.
        self._task_numbers = itertools.count(zlib.crc32(run_id.encode()) << 28)
        self._ready: deque[asyncio.Handle] = deque()
        self._cancels: dict[int, Callable[[], None]] = {}

    def run_until_idle(self) -> None:
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            while self._ready and not self.is_stopped:
                handle = self._ready.popleft()
                if not handle._cancelled:
                    # A task keeps these as its ending, and also raises them at its loop.
                    try:
                        handle._run()
                    except (SystemExit, KeyboardInterrupt):
                        continue
        finally:
            asyncio._set_running_loop(outer)

    def cancel_all(self) -> None:
        """A last turn for every task, even if the loop was stopped."""
        self.is_stopped = False
        for task in self.tasks:
            task.cancel()
        self.run_until_idle()

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(self.time() + delay, callback, args, self, context)

        def fire() -> None:
            del self._cancels[id(handle)]
            self._ready.append(handle)

        self._cancels[id(handle)] = self.timers.start_timer(max(delay, 0), fire)
        return handle

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if cancel := self._cancels.pop(id(handle), None):
            cancel()

    def time(self) -> float:
        return self.timers.seconds()

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        options.pop("eager_start", None)
        task = _Task(coro, next(self._task_numbers), loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop, context=contextvars.Context())
        return task

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:
        """At once, since threads would end in a different order each time."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """A task's error that nobody awaits is in the run's events, if it was a step's."""

    def get_task_factory(self) -> None:
        return None

    get_debug = staticmethod(bool)  # False, without a call into Python for each future and handle.

    def is_running(self) -> bool:
        return asyncio._get_running_loop() is self

    def is_closed(self) -> bool:
        return False

    def _refuse_io(self, *_: Any, **__: Any) -> NoReturn:
        raise StepwellError(Code.WORKFLOW_FAILED, NO_IO)

    getaddrinfo = create_connection = create_unix_connection = create_server = _refuse_io
    create_datagram_endpoint = sock_connect = add_reader = add_writer = _refuse_io
    subprocess_exec = subprocess_shell = _refuse_io
