"""What model runs and Pydantic AI agents both make of the library's errors."""

from pydantic_ai import exceptions as known

DETAIL_CHARACTERS = 1500
"""The most of a provider's own words that a failure keeps."""

_LONGEST_WAIT_SECONDS = 3600
_TRANSIENT = (
    known.ModelRateLimitError,
    known.ModelUnavailableError,
    known.ModelServerError,
    known.ModelConnectionError,
    known.ModelRequestTimeout,
    known.ModelEmptyResponseError,
)


def http_status(error: BaseException) -> int:
    """0 if it has none."""
    return error.status_code if isinstance(error, known.ModelHTTPError) else 0


def is_transient(error: BaseException, *, is_cut_short: bool) -> bool:
    """Whether another attempt may succeed. A spent quota also comes as a 429, but it lasts."""
    status = http_status(error)
    passes = isinstance(error, _TRANSIENT) or status in (408, 409, 429) or status >= 500
    return (passes or is_cut_short) and not isinstance(error, known.ModelQuotaExceededError)


def delay(error: BaseException) -> float | None:
    """The seconds that the provider asks to wait, within reason."""
    asked = error.retry_after if isinstance(error, known.ModelAPIError) else None
    return min(asked, _LONGEST_WAIT_SECONDS) if asked is not None and asked >= 0 else None
