"""The library's exceptions, on their way through a step.

A failed step keeps only a code and a message, and stays open for a resume. So the message starts
with the exception's class, and holds what it takes to raise the same one in each replay.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai import exceptions as known

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.plans.model import error_policy
from stepwell_worker.plans.workflow.instance import standing_for
from stepwell_worker.steps.attempts import Transient, describe, leaves
from stepwell_worker.tools.declaration import Retry, ToolError

_SHORTEST_SECRET = 8
# In each table a subclass stands before its base, and an error is recorded as the first that fits.
_CATEGORIES = (
    known.ModelRateLimitError,
    known.ModelQuotaExceededError,
    known.ModelOverloadedError,
    known.ModelUnavailableError,
    known.ModelServerError,
    known.ModelTimeoutError,
    known.ModelConnectionError,
    known.ModelContextWindowExceededError,
    known.ModelAuthenticationError,
    known.ModelNotFoundError,
    known.ModelSchemaTooComplexError,
    known.ModelRequestRejectedError,
    known.ModelAPIError,
)
_PLAIN = (
    known.UsageLimitExceeded,
    known.ContentFilterError,
    known.UnexpectedModelBehavior,
    known.SuspendedResponseExpired,
    known.UserError,
)
_BY_NAME: dict[str, Any] = {each.__name__: each for each in (*_CATEGORIES, *_PLAIN)}
_GROUP = known.FallbackExceptionGroup.__name__
_GROUP_MEMBERS = 3


@contextmanager
def recorded(asks_model: bool, ctx: RunContext[Any] | None) -> Iterator[None]:
    """Inside a step. A tool's own exceptions pass, and fail it as they would any tool."""
    try:
        yield
    except (StepwellError, Retry):
        raise
    except Exception as error:
        if not (asks_model or isinstance(error, (*_CATEGORIES, *_PLAIN))):
            raise
        message = _message(error, _secrets(ctx))
        if passing := [each for each in leaves(error) if _is_transient(each)]:
            raise Transient(Code.MODEL_FAILED, message, error_policy.delay(passing[0])) from None
        code = Code.MODEL_FAILED if asks_model else Code.TOOL_FAILED
        if isinstance(error, known.ModelContextWindowExceededError):
            code = Code.MODEL_CONTEXT_EXCEEDED
        raise ToolError(message, code.value) from None


def rebuilt(failure: StepwellError) -> Exception:
    """In the workflow: the library's exception that `failure` records, or else `failure`."""
    with suppress(ValueError, TypeError, KeyError):  # A tool's message may only look like one.
        return standing_for(failure, _parse(failure.message))
    return failure


def _is_transient(error: BaseException) -> bool:
    is_cut_short = isinstance(error.__cause__, json.JSONDecodeError)
    return error_policy.is_transient(error, is_cut_short=is_cut_short)


def _secrets(ctx: RunContext[Any] | None) -> list[str]:
    """What a provider's answer may quote."""
    found = [text for name, text in os.environ.items() if name.endswith(("_KEY", "_TOKEN"))]
    found.append(getattr(getattr(ctx and ctx.model, "client", None), "api_key", ""))
    return [each for each in found if isinstance(each, str) and len(each) >= _SHORTEST_SECRET]


def _message(error: BaseException, secrets: list[str]) -> str:
    def safe(text: str) -> str:
        for each in secrets:
            text = text.replace(each, "[key]")
        return text[: error_policy.DETAIL_CHARACTERS]

    if isinstance(error, known.FallbackExceptionGroup):
        members = [_message(each, secrets) for each in list(leaves(error))[:_GROUP_MEMBERS]]
        return "\n".join([f"{_GROUP}: All models failed.", *(" ".join(m.split()) for m in members)])
    kind = next((each for each in (*_CATEGORIES, *_PLAIN) if isinstance(error, each)), None)
    if not (kind and isinstance(error, known.ModelAPIError)):
        return f"{kind.__name__}: {safe(str(error))}" if kind else safe(describe(error))
    fields: JsonObject = {"model_name": error.model_name}
    if isinstance(error, known.ModelHTTPError):
        fields["status_code"] = error.status_code
    else:
        fields["message"] = safe(error.message)
    if isinstance(error, known.ModelAuthenticationError) or fields.get("status_code") == 401:
        # The answer to a bad key often quotes a part of it, which no search would find.
        fields["body" if "status_code" in fields else "message"] = "The key was refused."
    elif error.body is not None:
        fields["body"] = body = safe(json.dumps(error.body, default=str, ensure_ascii=False))
        with suppress(ValueError):  # One that was cut stays text.
            fields["body"] = json.loads(body)
    for name in ("provider_error_code", "provider_error_type", "retry_after"):
        if (value := getattr(error, name)) is not None:
            fields[name] = value
    return f"{kind.__name__}: {json.dumps(fields, ensure_ascii=False)}"


def _parse(message: str) -> Exception:
    name, _, rest = message.partition(": ")
    if name == _GROUP:
        title, *members = rest.split("\n")
        errors = [rebuilt(StepwellError(Code.MODEL_FAILED, each)) for each in members]
        return known.FallbackExceptionGroup(title, errors)
    kind = _BY_NAME[name]
    error: Exception
    if kind in _PLAIN:
        error = kind(rest)
    elif "status_code" in (fields := json.loads(rest)):
        category = None if kind is known.ModelAPIError else kind
        error = known.ModelHTTPError.for_category(category, **fields)
    else:
        error = kind(**fields)
    return error
