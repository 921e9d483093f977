"""How one process is run: what the flags and the `STEPWELL_*` variables choose."""

import math
import re
from dataclasses import dataclass, fields
from pathlib import Path
from urllib.parse import urlsplit

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted

POOLS = ("supervised", "threads", "prefork")

# A namespace becomes part of Redis keys, so it holds no separator and no wildcard.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
_NAME_RULE = "use 1 to 64 letters, digits, '_', '.' or '-', starting with none of '.' and '-'"


@dataclass(frozen=True, repr=False)
class Options:
    """Checked when made. Paths become absolute, so a tool may change directory safely."""

    project: Path = Path()
    db: Path | None = None
    broker: str | None = None
    namespace: str = "stepwell"
    host: str = "127.0.0.1"
    port: int = 8787
    concurrency: int | None = None
    pool: str | None = None
    queues: tuple[str, ...] | None = None
    grace: float = 30
    reload: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "project", Path(self.project).expanduser().absolute())
        if self.db is not None:
            object.__setattr__(self, "db", Path(self.db).expanduser().absolute())
        if self.broker is not None:
            object.__setattr__(self, "broker", _checked_broker(self.broker))
        self._check_names()
        self._check_numbers()

    @property
    def database(self) -> Path:
        return self.db or self.project / ".stepwell" / "stepwell.db"

    @property
    def broker_label(self) -> str | None:
        """The broker's address without credentials or query: the form for logs and errors."""
        if self.broker is None:
            return None
        url = urlsplit(self.broker)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    def __repr__(self) -> str:
        shown = {field.name: getattr(self, field.name) for field in fields(self)}
        shown["broker"] = self.broker_label
        return f"Options({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def _check_names(self) -> None:
        if not _NAME.fullmatch(self.namespace):
            raise _invalid("namespace", f"{quoted(self.namespace)} is not usable; {_NAME_RULE}")
        if not self.host:
            raise _invalid("host", "it is empty; give an address such as 127.0.0.1")
        if self.pool is not None and self.pool not in POOLS:
            raise _invalid(
                "pool", f"{quoted(self.pool)} is unknown; use supervised, prefork or threads"
            )
        if self.reload and self.pool == "threads":
            raise _invalid(
                "reload", "it replaces the tools' process, and --pool threads has none; drop one"
            )
        if self.queues is not None and not self.queues:
            raise _invalid("queues", "it names no queue; name some, or leave it out to take all")
        for queue in self.queues or ():
            if not limits.QUEUE_NAME.fullmatch(queue):
                rule = "use 1 to 64 letters, digits, '_', '.' or '-'"
                raise _invalid("queues", f"{quoted(queue)} is not usable; {rule}")

    def _check_numbers(self) -> None:
        if not 0 <= self.port <= 65535:
            raise _invalid("port", f"{self.port} is out of range; use 0 to 65535")
        if self.concurrency is not None and self.concurrency < 1:
            raise _invalid("concurrency", f"{self.concurrency} is too low; use 1 or more")
        if not (math.isfinite(self.grace) and self.grace >= 0):
            raise _invalid("grace", f"{self.grace} is not a duration; use 0 or more seconds")


def _checked_broker(broker: str) -> str:
    """The URL with its scheme in lower case. A refusal never quotes it: it may hold a password."""
    scheme, _, rest = broker.strip().partition("://")
    if scheme.lower() not in ("redis", "rediss"):
        raise _invalid("broker", "the URL must start with redis:// or rediss://")
    broker = f"{scheme.lower()}://{rest}"
    if not _is_well_formed(broker):
        raise _invalid(
            "broker",
            "the URL is malformed; write redis://[[USER]:PASSWORD@]HOST[:PORT][/NUMBER] "
            "and percent-encode any punctuation in the password",
        )
    return broker


def _is_well_formed(broker: str) -> bool:
    try:
        url = urlsplit(broker)
        port = url.port
    except ValueError:
        return False
    # A '/', '?' or '#' typed raw in a password pushes the rest of it into the later parts.
    spilled = "@" in url.query or url.fragment or not re.fullmatch(r"(/[0-9]*)?", url.path)
    return bool(url.hostname) and port != 0 and not spilled


def _invalid(option: str, problem: str) -> StepwellError:
    return StepwellError(Code.CONFIG_INVALID, f"--{option} (STEPWELL_{option.upper()}): {problem}.")
