"""The API's tokens. They come from the environment alone, since other users can see flags."""

import os
import re

from stepwell_api.auth.tokens import Tokens
from stepwell_store.protocol.errors import Code, StepwellError


def from_environment() -> Tokens:
    full, read = _variable("STEPWELL_TOKEN"), _variable("STEPWELL_READ_TOKEN")
    if read and not full:
        raise _invalid("STEPWELL_READ_TOKEN needs STEPWELL_TOKEN, or anyone could write. Set both.")
    if read and read == full:
        raise _invalid(
            "STEPWELL_READ_TOKEN is the same as STEPWELL_TOKEN. Give each its own value."
        )
    return Tokens(full, read)


def _variable(name: str) -> str | None:
    token = os.environ.get(name, "").strip()
    if not re.fullmatch(r"[ -~]*", token):
        raise _invalid(f"{name} must be printable ASCII, since it travels in a header.")
    return token or None


def _invalid(message: str) -> StepwellError:
    return StepwellError(Code.CONFIG_INVALID, message)
