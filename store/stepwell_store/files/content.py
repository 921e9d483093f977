"""What a write stores: its bytes, their media type, and whether they are text."""

import hashlib
import re
from dataclasses import dataclass, field

from stepwell_store.files import media_types
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted


@dataclass(frozen=True, slots=True)
class Content:
    data: bytes = field(repr=False)
    mime_type: str
    is_text: bool


def digest(data: bytes | memoryview) -> bytes:
    """The hash that names content."""
    return hashlib.sha256(data).digest()


def prepare(path: str, content: object, mime_type: str | None, max_bytes: int) -> Content:
    """Check one write to a normalised `path`. The result shares no memory that can change."""
    if mime_type is None:
        mime_type = media_types.inferred(path, isinstance(content, str))
    else:
        mime_type = media_types.checked(mime_type)
    if isinstance(content, str):
        return Content(_encoded(path, content, max_bytes), mime_type, True)
    data = _copied(path, content, max_bytes)
    return Content(data, mime_type, media_types.is_textual(mime_type) and is_utf8(data))


def _encoded(path: str, text: str, max_bytes: int) -> bytes:
    if len(text) > max_bytes:
        raise too_large(path, f"{'' if text.isascii() else 'at least '}{len(text):,}", max_bytes)
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise StepwellError(
            Code.ARTIFACT_INVALID_CONTENT,
            f"The text for {quoted(path)} has a lone surrogate (U+{ord(text[error.start]):04X}) at "
            f"character {error.start + 1:,}, which UTF-8 cannot hold. Remove it, or write bytes.",
        ) from None
    if len(data) > max_bytes:
        raise too_large(path, f"{len(data):,}", max_bytes)
    return data


def _copied(path: str, content: object, max_bytes: int) -> bytes:
    try:
        view = memoryview(content)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise StepwellError(
            Code.ARTIFACT_INVALID_CONTENT,
            f"The content for {quoted(path)} must be text or bytes, not "
            f"{type(content).__name__}. Serialise it first, for example as JSON.",
        ) from None
    with view:
        if view.nbytes > max_bytes:
            raise too_large(path, f"{view.nbytes:,}", max_bytes)
        return content if type(content) is bytes else view.tobytes()


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def too_large(path: str, size: str, max_bytes: int) -> StepwellError:
    """`size` is as it will be shown, such as `at least 1,024`."""
    advice = advice_for(int(re.sub(r"\D", "", size)))
    return StepwellError(
        Code.ARTIFACT_TOO_LARGE,
        f"{quoted(path)} would be {size} bytes, and one write may be {max_bytes:,}. {advice}.",
    )


def advice_for(size: int) -> str:
    """What can be done about a write that is over the project's limit."""
    advice = 'Stream it, with ctx.artifacts.open(path, "wb") in a tool or as an upload'
    if size > limits.WRITE_BYTES_CEILING:
        return advice
    return (
        f"{advice}, or raise artifacts.max_write_bytes in stepwell.toml (up to "
        f"{limits.WRITE_BYTES_CEILING:,}) and restart Stepwell"
    )


def limit_of(error: StepwellError) -> int | None:
    """The project's limit, if `error` came from `too_large`, here or on a server."""
    if error.code != Code.ARTIFACT_TOO_LARGE:
        return None
    named = re.findall(r"one write may be ([\d,]+)\.", error.message)
    return int(named[-1].replace(",", "")) if named else None
