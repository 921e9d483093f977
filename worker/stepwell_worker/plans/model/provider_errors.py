"""Which of a provider's errors are worth another attempt, and how they are worded."""

import json
import re

from pydantic_ai import exceptions as known

from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.plans.model.config import KEY_VARIABLES, ModelConfig
from stepwell_worker.process import open_files
from stepwell_worker.steps.attempts import Transient

_LONGEST_WAIT_SECONDS = 3600
_DETAIL_CHARACTERS = 1500
_TRANSIENT = (
    known.ModelRateLimitError,
    known.ModelUnavailableError,
    known.ModelServerError,
    known.ModelConnectionError,
    known.ModelRequestTimeout,
    known.ModelEmptyResponseError,
)
# The library knows each provider's words only from that provider, and gateways relay them all.
_TOO_LONG = re.compile(
    r"exceed_context_size_error|context_length_exceeded"
    r"|exceeds? (the )?(available )?context (size|window|limit)"
    r"|maximum (context|prompt) length|(prompt|input) is too long"
    r"|exceeds the maximum number of tokens allowed|greater than the context length",
    re.IGNORECASE,
)


def context_exceeded(config: ModelConfig, detail: str) -> StepwellError:
    return StepwellError(
        Code.MODEL_CONTEXT_EXCEEDED,
        f"The conversation is too long for {config.identity}. Start a new thread, or use a "
        f"model with a larger context. ({detail})",
    )


def classify(error: Exception, config: ModelConfig) -> StepwellError:
    if problem := open_files.exhaustion(error):
        return Transient(Code.MODEL_FAILED, f"{problem}.")
    status = error.status_code if isinstance(error, known.ModelHTTPError) else 0
    detail = config.scrub(f"{error}" or type(error).__name__)[:_DETAIL_CHARACTERS]
    detail = detail.replace("Use `OpenAIResponsesModel` instead", "Choose another model")
    if (
        isinstance(error, known.ModelContextWindowExceededError)
        or status == 413
        or (status != 429 and _TOO_LONG.search(detail))
    ):
        return context_exceeded(config, detail)
    if status == 403:
        # The cause may be the region, the model, a moderator or a firewall: only its words tell.
        return StepwellError(
            Code.MODEL_FAILED, f"{config.identity} does not allow this request. ({detail})"
        )
    if status == 401 or isinstance(error, known.ModelAuthenticationError):
        # The answer to a bad key often quotes a part of it, which no search would find.
        return StepwellError(
            Code.MODEL_FAILED,
            f"{config.identity} refused the key (HTTP {status}). Check "
            f"{KEY_VARIABLES[config.provider][0]} in the worker's environment, and its rights.",
        )
    is_transient = (
        isinstance(error, _TRANSIENT)
        or status in (408, 409, 429)
        or status >= 500
        or _is_cut_short(error)
    )
    if is_transient and not isinstance(error, known.ModelQuotaExceededError):
        asked = error.retry_after if isinstance(error, known.ModelAPIError) else None
        return Transient(
            Code.MODEL_FAILED,
            f"{config.identity} is not answering; resume the run if this lasts. ({detail})",
            min(asked, _LONGEST_WAIT_SECONDS) if asked is not None and asked >= 0 else None,
        )
    return StepwellError(
        Code.MODEL_FAILED,
        f"The request to {config.identity} failed. Check [model] in stepwell.toml and the "
        f"provider's account, then resume the run. ({detail})",
    )


def _is_cut_short(error: Exception) -> bool:
    """A gateway that fails after its HTTP 200 leaves half the JSON, or only its padding."""
    return isinstance(error.__cause__, json.JSONDecodeError)
