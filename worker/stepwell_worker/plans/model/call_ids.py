"""IDs for tool calls that every provider takes: Mistral's rule, nine letters or digits."""

import base64
import hashlib
import os
import re


def new_call_id() -> str:
    return _spelled(os.urandom(10))


def portable_call_id(call_id: str) -> str:
    """The same on every turn, so that the provider's cache of the conversation stays valid."""
    if re.fullmatch(r"[A-Za-z0-9]{9}", call_id):
        return call_id
    return _spelled(hashlib.sha256(call_id.encode()).digest())


def _spelled(data: bytes) -> str:
    return base64.b32encode(data).decode()[:9]
