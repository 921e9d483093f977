"""What an attempt that raised means for its step."""

import logging
import random

from stepwell_store.errors import StepwellError
from stepwell_store.messages import Failure, TryAgain
from stepwell_worker.context import Context
from stepwell_worker.steps.execution import Abandoned
from stepwell_worker.steps.plan import Step
from stepwell_worker.tools import Retry

log = logging.getLogger("stepwell.step")

_FIRST_BACK_OFF_SECONDS = 0.5
_LAST_BACK_OFF_SECONDS = 60


class Transient(StepwellError):
    """Uses up a retry, after `delay` seconds if that is given. With none left, it is the error."""

    def __init__(self, code: str, message: str, delay: float | None = None) -> None:
        super().__init__(code, message)
        self.delay = delay


def judge(error: BaseException, step: Step, ctx: Context, failures: int) -> Failure | TryAgain:
    """`failures` is how many of the step's retries have been used."""
    fields = {
        "run": ctx.run_id,
        "step": ctx.step_id,
        "tool": step.tool_name,
        "attempt": ctx.attempt,
    }
    if isinstance(error, Transient) and failures < step.retries:
        delay = back_off(failures) if error.delay is None else error.delay
        return TryAgain(Failure.of(error), delay, uses_retry=True)
    if isinstance(error, StepwellError):
        return Failure.of(error)
    if isinstance(error, Retry):
        asked = Failure("tool.retry", f"The tool asked to run again in {error.after:g} s.")
        return TryAgain(asked, error.after, uses_retry=False)
    if isinstance(error, Abandoned) and not error.timed_out:
        return interrupted(ctx.step_id)
    if isinstance(error, Abandoned):
        log.warning("step.timed_out", extra={"fields": fields})
        failure = Failure("tool.timeout", f"The tool did not finish within {step.timeout:g} s.")
    else:
        log.warning("step.raised", extra={"fields": fields}, exc_info=error)
        failure = Failure.of(StepwellError("tool.failed", _describe(error)))
    if failures >= step.retries:
        return failure
    return TryAgain(failure, back_off(failures), uses_retry=True)


def interrupted(step_id: str) -> TryAgain:
    log.warning("step.interrupted", extra={"fields": {"step": step_id}})
    stopped = Failure("step.interrupted", "The worker shut down before the step finished.")
    return TryAgain(stopped, 0, uses_retry=False)


def back_off(failures: int) -> float:
    longest = min(_FIRST_BACK_OFF_SECONDS * 2.0 ** min(failures, 16), _LAST_BACK_OFF_SECONDS)
    return random.uniform(longest / 2, longest)


def _describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:  # `__str__` is the user's code too.
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
