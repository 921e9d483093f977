"""Tracebacks for those who write tools: Python's own, less Stepwell's frames."""

import sys
from collections.abc import Iterable, Iterator
from traceback import FrameSummary, StackSummary, TracebackException, walk_stack, walk_tb
from types import FrameType
from typing import Any

_OWN_PACKAGES = ("stepwell", "stepwell_store", "stepwell_worker")
_MOST_AWAITS = 200


def of_error(error: BaseException, *, with_causes: bool = True) -> str:
    """It runs users' code: the exceptions' `__str__`."""
    whole = TracebackException.from_exception(error, lookup_lines=False)
    if not with_causes:
        whole.__cause__ = whole.__context__ = None
    parts: list[tuple[TracebackException | None, Any]] = [(whole, error)]
    for part, raised in parts:
        if part is None:
            continue
        frames = zip(part.stack, walk_tb(raised.__traceback__), strict=False)
        kept: list[FrameSummary] = [each for each, (frame, _) in frames if not _is_own(frame)]
        part.stack = StackSummary.from_list(kept)
        parts += [(part.__cause__, raised.__cause__), (part.__context__, raised.__context__)]
        if part.exceptions:
            parts += zip(part.exceptions, raised.exceptions, strict=False)
    return "".join(whole.format())


def passes_users_code(error: BaseException) -> bool:
    return not all(_is_own(frame) for frame, _ in walk_tb(error.__traceback__))


def of_thread(ident: int) -> str | None:
    """Where a thread is at this moment, below the frame that Stepwell called."""
    top = sys._current_frames().get(ident)
    frames = list(walk_stack(top))[::-1] if top else []
    first = next((n for n, (frame, _) in enumerate(frames) if _is_own(frame)), 0)
    return _of_frames(frames[first:])


def of_coroutine(work: object) -> str | None:
    """What it awaits at this moment."""
    return _of_frames(_awaits(work))


def _awaits(work: object) -> Iterator[tuple[FrameType, int]]:
    for _ in range(_MOST_AWAITS):
        if (frame := getattr(work, "cr_frame", None)) is None:
            return
        yield frame, frame.f_lineno
        work = getattr(work, "cr_await", None)


def _of_frames(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    stack = StackSummary.extract(each for each in frames if not _is_own(each[0]))
    return "".join(["Traceback (most recent call last):\n", *stack.format()]) if stack else None


def _is_own(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.partition(".")[0] in _OWN_PACKAGES and not module.startswith("stepwell.demo")
