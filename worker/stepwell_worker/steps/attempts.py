"""What an attempt that raised means for its step."""

import logging
import random
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from signal import SIGINT, SIGTERM
from subprocess import CalledProcessError

from stepwell_store.protocol.errors import MEANINGS, Code, StepwellError
from stepwell_store.protocol.messages import Failure, TryAgain
from stepwell_worker.process.fibers import Interrupted
from stepwell_worker.steps import tracebacks
from stepwell_worker.steps.execution import LoopBlocked, TimedOut
from stepwell_worker.steps.plan import Step
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import Retry, ToolError

log = logging.getLogger("stepwell.step")

_FIRST_BACK_OFF_SECONDS = 0.5
_LAST_BACK_OFF_SECONDS = 60
_BLOCKED_DELAY_SECONDS = 1
_OUTAGE_DOUBLINGS = 6
_MESSAGE_CHARACTERS = 7000
_SIGNALLED = (-SIGINT, -SIGTERM, 128 + SIGINT, 128 + SIGTERM)


class ModelStep(Step):
    """One that asks a model. Its libraries' records are not kept, since they may quote a key."""

    __slots__ = ()


class Transient(StepwellError):
    """Uses up a retry, after `delay` seconds if that is given. With none left, it is the error."""

    def __init__(self, code: str, message: str, delay: float | None = None) -> None:
        super().__init__(code, message)
        self.delay = delay


def classify_error(
    error: BaseException, step: Step, ctx: Context, failures: int
) -> Failure | TryAgain:
    """`failures` is how many of the step's retries have been used."""
    fields = {
        "run": ctx.run_id,
        "step": ctx.step_id,
        "tool": step.tool_name,
        "attempt": ctx.attempt,
    }
    if isinstance(error, Transient) and failures < step.retries:
        delay = back_off(failures) if error.delay is None else error.delay
        pauses = step.limit.name if step.limit and error.delay else None
        return TryAgain(Failure.of(error), delay, uses_retry=True, pauses=pauses)
    if isinstance(error, LoopBlocked):
        log.warning("step.loop_blocked", extra={"fields": fields | {"by": error.place}})
        message = (
            f"The tool could not start, because {error.place} is blocking the worker's event loop. "
            "Move that call into asyncio.to_thread. If it never returns, cancel its run."
        )
        blocked = Failure.of(StepwellError(Code.STEP_LOOP_BLOCKED, message))
        return TryAgain(blocked, _BLOCKED_DELAY_SECONDS, uses_retry=False)
    if isinstance(error, Interrupted) and not error.timed_out:
        return interrupted(ctx.step_id)
    if isinstance(error, Interrupted):
        log.warning("step.timed_out", extra={"fields": fields})
        failure = Failure(Code.TOOL_TIMEOUT, f"The tool did not finish within {step.timeout:g} s.")
    else:
        errors = list(leaves(error))
        final = [each for each in errors if _is_final(each, step)]
        delays = [each.after for each in errors if isinstance(each, Retry)]
        if len(final) + len(delays) < len(errors):
            log.warning("step.raised", extra={"fields": fields}, exc_info=error)
        if len(delays) == len(errors):
            asked = Failure(Code.TOOL_RETRY, f"The tool asked to run again in {max(delays):g} s.")
            return TryAgain(asked, max(delays), uses_retry=False)
        faults = final or [each for each in errors if not isinstance(each, Retry)]
        failure = _failure(faults[0], errors)
        if final:
            return failure
    if failures >= step.retries:
        return failure
    return TryAgain(failure, back_off(failures), uses_retry=True)


def traceback_of(error: BaseException, step: Step) -> str | None:
    """None where the step's error says all that there is to say."""
    if isinstance(error, TimedOut):
        return error.stack and f"{error.stack}Timed out here, after {step.timeout:g} s.\n"
    if isinstance(error, Interrupted | LoopBlocked | Retry):
        return None
    asks_model = isinstance(step, ModelStep)
    if isinstance(error, StepwellError) and (asks_model or not tracebacks.passes_users_code(error)):
        return None
    return tracebacks.of_error(error, with_causes=not asks_model)


def is_from_a_signal(error: BaseException) -> bool:
    """Ctrl-C, and a SIGTERM to a whole group, also end the processes that a tool has started."""
    return any(
        isinstance(each, KeyboardInterrupt | BrokenExecutor)
        or (isinstance(each, CalledProcessError) and each.returncode in _SIGNALLED)
        for each in leaves(error)
    )


def interrupted(step_id: str) -> TryAgain:
    log.warning("step.interrupted", extra={"fields": {"step": step_id}})
    stopped = Failure(Code.STEP_INTERRUPTED, "The worker shut down before the step finished.")
    return TryAgain(stopped, 0, uses_retry=False)


def after_outage(error: StepwellError, attempt: int) -> TryAgain:
    """The step leaves its slot to others, and loses no retry."""
    return TryAgain(Failure.of(error), back_off(min(attempt, _OUTAGE_DOUBLINGS)), uses_retry=False)


def back_off(failures: int) -> float:
    longest = min(_FIRST_BACK_OFF_SECONDS * 2.0 ** min(failures, 16), _LAST_BACK_OFF_SECONDS)
    return random.uniform(longest / 2, longest)


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The errors inside a group, such as a `TaskGroup` raises, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves(member)
    else:
        yield error


def _is_final(error: BaseException, step: Step) -> bool:
    """Stepwell's own steps raise `Transient` for what may pass. A tool can also meet the errors of
    a `Client`, which are about some other server or run, and count as any exception does."""
    if not isinstance(error, StepwellError):
        return False
    if step.tool_name is None or isinstance(error, ToolError):
        return True
    return (meaning := MEANINGS.get(str(error.code))) is not None and not meaning.retry


def _failure(decisive: BaseException, errors: list[BaseException]) -> Failure:
    """With the code of the `decisive` error, and a message that names them all."""
    if len(errors) == 1 and isinstance(decisive, StepwellError):
        return Failure.of(decisive)
    code = decisive.code if isinstance(decisive, StepwellError) else Code.TOOL_FAILED
    if len(errors) == 1:
        return Failure.of(StepwellError(code, describe(decisive)))
    counts = Counter(map(describe, errors))
    room = max(_MESSAGE_CHARACTERS // len(counts) - 20, 60)
    named = [
        text[:room] + ("…" if len(text) > room else "") + (f" ({count} times)" if count > 1 else "")
        for text, count in counts.items()
    ]
    return Failure.of(StepwellError(code, f"{len(errors)} errors: {'; '.join(named)}"))


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:  # `__str__` is the user's code too.
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
