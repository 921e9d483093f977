"""What the routes work with: reads, news of commits, live text, and commands to the writer."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from starlette.requests import Request

from stepwell_api.auth.tokens import Authority, Tokens
from stepwell_api.backend.live_text import LiveText
from stepwell_api.backend.reader import Reader
from stepwell_api.backend.wakeups import Changes
from stepwell_api.http.budgets import BodyBudgets
from stepwell_store.objects.bucket import Bucket
from stepwell_store.protocol import limits
from stepwell_store.protocol.bus import WriterLink
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Command, Failure, Piece, Receipt


@dataclass(frozen=True)
class Policy:
    """The project's settings that the API enforces."""

    max_write_bytes: int
    has_model: bool
    """Whether there is a default."""
    tokens: Tokens
    cors_origins: Sequence[str]
    file_tools: Callable[[], list[JsonObject]]
    max_file_bytes: int = limits.FILE_BYTES
    model_names: Sequence[str] = ()


class Backend:
    def __init__(
        self, read: Reader, link: WriterLink, policy: Policy, bucket: Bucket | None
    ) -> None:
        self.read = read
        self.link = link
        self.policy = policy
        self.bucket = bucket
        self.authority = Authority(policy.tokens, functools.cache(read.store_id))
        self.changes = Changes(read, link)
        self.live_text = LiveText(link)
        self.budgets = BodyBudgets()

    def problem(self) -> str | None:
        return "Stepwell is shutting down" if self.changes.closed else self.link.problem()

    async def command(self, command: Command | Piece) -> Json:
        """The command's outcome, once it is on disk."""
        if self.changes.closed:
            raise StepwellError(
                Code.STORE_UNAVAILABLE, "Stepwell is shutting down. Try again soon."
            )
        answer = await self.link.command(command)
        if isinstance(answer, Failure):
            raise answer.to_error()
        assert isinstance(answer, Receipt)
        return answer.value


def backend_of(request: Request) -> Backend:
    backend: Backend = request.scope["backend"]
    return backend
