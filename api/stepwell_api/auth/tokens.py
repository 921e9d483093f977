"""Tokens, and what each allows."""

import base64
import hmac
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

from stepwell_store.protocol import clock
from stepwell_store.protocol.errors import Code, StepwellError

_SCOPED = "swt."
LINK = "swl."
_LINK_SECONDS = 60


@dataclass(frozen=True)
class Tokens:
    """With no `full` token, whoever reaches the API may do anything."""

    full: str | None = field(default=None, repr=False)
    read: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Rights:
    may_write: bool
    thread_id: str | None = None
    """The only thread that may be read, if there is just one."""
    expires_at: int | None = None

    def have_expired(self) -> bool:
        return self.expires_at is not None and clock.now() >= self.expires_at


EVERYTHING = Rights(may_write=True)
_READING = Rights(may_write=False)


class Authority:
    """Tokens of threads and links are signed, not stored. Changing the full token revokes all."""

    def __init__(self, tokens: Tokens, store_id: Callable[[], str]) -> None:
        self._tokens = tokens
        self._store_id = store_id
        self.is_open = tokens.full is None

    def issue(self, thread_id: str, expires_at: int) -> str:
        claim = f"{_SCOPED}{_text(thread_id.encode())}.{expires_at}"
        return f"{claim}.{self._signature(claim)}"

    def issue_link(self, url: str, rights: Rights) -> tuple[str, int]:
        """A token that reads one URL as its holder could, and when it expires."""
        expires_at = clock.now() + _LINK_SECONDS * clock.SECOND
        expires_at = min(expires_at, rights.expires_at or expires_at)
        claim = f"{LINK}{_text((rights.thread_id or '').encode())}.{expires_at}"
        path, _, query = url.partition("?")
        return f"{claim}.{self._signature(claim + _target(unquote(path), query))}", expires_at

    def link_rights(self, token: str, path: str, query: str) -> Rights:
        return self._signed(token, "link's", _target(path, query))

    def rights(self, header: str | None, parameter: str | None) -> Rights:
        """A URL ends up in histories and logs, so the full and read tokens are refused in one."""
        if self.is_open and not (header or parameter):
            return EVERYTHING
        scheme, _, bearer = (header or "").strip().partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        for known, rights in (self._tokens.full, EVERYTHING), (self._tokens.read, _READING):
            if known and _same(bearer, known):
                return rights
        given = bearer or parameter or ""
        if given.startswith(_SCOPED):
            return self._signed(given, "thread's")
        if self.is_open:
            return EVERYTHING
        if bearer:
            raise _unauthorised("The token is not valid here. Check it against STEPWELL_TOKEN.")
        raise _unauthorised(
            "Send a token as `Authorization: Bearer …`. Only a thread's token or a link's works "
            "as `access_token`."
        )

    def _signed(self, token: str, whose: str, target: str = "") -> Rights:
        claim, _, signature = token.rpartition(".")
        if not _same(signature, self._signature(claim + target)):
            raise _unauthorised(f"The {whose} token is not valid here. Ask for a new one.")
        try:
            _, thread, expiry = claim.split(".")
            thread_id = base64.urlsafe_b64decode(f"{thread}==").decode()
            rights = Rights(False, (thread_id or None) if target else thread_id, int(expiry))
        except ValueError:
            raise _unauthorised(f"The {whose} token is malformed. Ask for a new one.") from None
        if rights.have_expired():
            raise _unauthorised(f"The {whose} token has expired. Ask for a new one.")
        return rights

    def _signature(self, claim: str) -> str:
        # The store's random ID keeps a thread's token from being used to guess a weak full one.
        key = f"{self._store_id()}:{self._tokens.full}"
        return _text(hmac.digest(key.encode(), claim.encode(errors="replace"), "sha256"))


def _target(path: str, query: str) -> str:
    """What a link's signature covers, however a browser or a proxy has encoded it."""
    pairs = parse_qsl(query, keep_blank_values=True)
    return json.dumps([path, [pair for pair in pairs if pair[0] != "access_token"]])


def _same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), known.encode())


def _text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _unauthorised(message: str) -> StepwellError:
    return StepwellError(Code.AUTH_REQUIRED, message)
