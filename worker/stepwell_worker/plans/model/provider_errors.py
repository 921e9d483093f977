"""Which of a provider's errors are worth another attempt, and how they are worded."""

import json
import re
from collections.abc import Iterator

import httpx2
from pydantic_ai import exceptions as known

from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.plans.model import error_policy
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.process import open_files
from stepwell_worker.steps.attempts import Transient

# A gateway that fails after its HTTP 200 leaves half the JSON, or only its padding.
_BROKEN = (
    json.JSONDecodeError,
    UnicodeDecodeError,
    httpx2.NetworkError,
    httpx2.RemoteProtocolError,
)
# The library knows each provider's words only from that provider, and gateways relay them all.
_TOO_LONG = re.compile(
    r"exceed_context_size_error|context_length_exceeded"
    r"|exceeds? (the )?(available )?context (size|window|limit)"
    r"|maximum (context|prompt) length|(prompt|input) is too long"
    r"|exceeds the maximum number of tokens allowed|greater than the context length"
    r"|reduce the length of the (messages|prompt)|too many (input )?tokens:|too large for model"
    r"|exceeded model token limit|longer than the (model's context|maximum model) length"
    r"|range of input length should be|input tokens exceed the configured limit",
    re.IGNORECASE,
)


class Refused(StepwellError):
    """The provider may object to what the request says, as a moderator does."""


def context_exceeded(config: ModelConfig, detail: str) -> StepwellError:
    return StepwellError(
        Code.MODEL_CONTEXT_EXCEEDED,
        f"The message does not fit {config.identity}, with its instructions and tools. Put it in "
        f"a file for the model to read, or use a model with a larger context. ({detail})",
    )


def classify(error: Exception, config: ModelConfig) -> StepwellError:
    if isinstance(error, StepwellError):
        return error
    if problem := open_files.exhaustion(error):
        return Transient(Code.MODEL_FAILED, f"{problem}.")
    status = error_policy.http_status(error)
    detail = f"{error}" or type(error).__name__
    # An SDK says only "Connection error."
    broken = next((each for each in chain(error) if isinstance(each, _BROKEN)), None)
    if broken and str(broken) not in detail:
        detail = f"{detail} {broken}"
    detail = config.scrub(detail)[: error_policy.DETAIL_CHARACTERS]
    detail = detail.replace("`OpenAIResponsesModel`", 'provider = "openai-responses"')
    if (
        isinstance(error, known.ModelContextWindowExceededError)
        or status == 413
        or (status != 429 and _TOO_LONG.search(detail))
    ):
        return context_exceeded(config, detail)
    if status == 403:
        # The cause may be the region, the model, a moderator or a firewall: only its words tell.
        return Refused(
            Code.MODEL_FAILED, f"{config.identity} does not allow this request. ({detail})"
        )
    if status == 401 or isinstance(error, known.ModelAuthenticationError):
        # The answer to a bad key often quotes a part of it, which no search would find.
        source = next(iter(config.key_variables), "the credentials")
        return StepwellError(
            Code.MODEL_FAILED,
            f"{config.identity} refused the key (HTTP {status}). Check {source} in the worker's "
            "environment, and its rights.",
        )
    if isinstance(error, known.UserError | NotImplementedError):
        return StepwellError(
            Code.MODEL_FAILED,
            f"{config.identity} cannot take this request, so it was not sent. Change the run, or "
            f"[{config.table}] in stepwell.toml. ({detail})",
        )
    is_cut_short = bool(broken and not status) or _is_failure_in_stream(error)
    if error_policy.is_transient(error, is_cut_short=is_cut_short):
        return Transient(
            Code.MODEL_FAILED,
            f"{config.identity} is not answering; resume the run if this lasts. ({detail})",
            error_policy.delay(error),
        )
    is_refusal = status == 400 and not isinstance(error, known.ModelQuotaExceededError)
    return (Refused if is_refusal else StepwellError)(
        Code.MODEL_FAILED,
        f"The request to {config.identity} failed. Check [{config.table}] in stepwell.toml and "
        f"the provider's account, then resume the run. ({detail})",
    )


def _is_failure_in_stream(error: Exception) -> bool:
    """The server took the request, and then failed without blaming it."""
    is_blamed = isinstance(error, known.ModelRequestRejectedError)
    return isinstance(error, known.ModelAPIError) and error.in_stream and not is_blamed


def chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
