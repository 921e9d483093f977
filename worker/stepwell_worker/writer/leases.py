"""Which claims are live. Kept in memory, since a restart gives every claim a whole new lease."""

import threading
import time
from collections.abc import Callable, Mapping

_LAST_WORDS_SECONDS = 0.5


class Leases:
    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds = seconds
        self._clock = clock
        self._lock = threading.Lock()
        self._renewed: dict[str, float] = {}
        self._listening_since = self._heard_at = clock()

    def update(self, claims: Mapping[str, bool]) -> None:
        """Start or end the lease of each token, by whether it is live."""
        with self._lock:
            for token, is_live in claims.items():
                if is_live:
                    self._renewed[token] = self._clock()
                else:
                    self._renewed.pop(token, None)

    def renew(self, tokens: list[str]) -> list[str]:
        """Gives those of the tokens that are void."""
        with self._lock:
            live = [token for token in tokens if token in self._renewed]
            self._renewed.update(dict.fromkeys(live, self._clock()))
            return [token for token in tokens if token not in self._renewed]

    def vouch(self, holder: str, is_alive: bool) -> None:
        """Renew a process's claims. If it has died, leave time only for what it last sent."""
        with self._lock:
            now = self._clock()
            for token, renewed in self._renewed.items():
                if token.startswith(holder):
                    ending = min(renewed, now - self._seconds + _LAST_WORDS_SECONDS)
                    self._renewed[token] = now if is_alive else ending

    def bus_answered(self) -> None:
        """The bus answered, and the renewals on it have been read."""
        now = self._clock()
        with self._lock:
            if now - self._heard_at > self._seconds / 2 + 0.25:
                self._listening_since = now
            self._heard_at = now

    def bus_failed(self) -> None:
        with self._lock:
            self._heard_at = -float("inf")

    def lapsed(self) -> list[str]:
        """The claims that were silent for a whole lease during which the writer was listening."""
        with self._lock:
            since = self._heard_at - self._seconds
            if self._listening_since > since:
                return []
            return [token for token, renewed in self._renewed.items() if renewed < since]
