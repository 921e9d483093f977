"""The limit on open files, of which every connection to a client, Redis or a model takes one."""

import errno
import resource
import sys
from contextlib import suppress

# macOS refuses more than its OPEN_MAX. Elsewhere, programs that a tool starts may close every
# possible descriptor, one by one, so the limit stays far below a hard one of a billion.
_WANTED = 10240 if sys.platform == "darwin" else 65536


def raise_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if hard == resource.RLIM_INFINITY else min(hard, _WANTED)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # A sandbox may forbid it.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def exhaustion(error: BaseException) -> str | None:
    """What to tell the user, if this error or any behind it comes of reaching the limit."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        each = pending.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, OSError) and each.errno == errno.EMFILE:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            return (
                f"This process has reached its limit of {limit} open files. Raise the limit "
                "(`ulimit -n`), or lower --concurrency"
            )
        pending += [each.__cause__, each.__context__]
        if isinstance(each, BaseExceptionGroup):
            pending += each.exceptions
    return None
